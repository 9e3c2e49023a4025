/* Layouts, field by field. Each is parsed from a buffer of its exact length. */
#include "fixture.h"

#include "lustre/layout.h"

#define MIB (1U << 20)
#define PLAIN_SIZE 80 /* with two objects */
#define ENTRY(index) (32 + 48 * (index))
#define PART(index) (ENTRY(4) + PLAIN_SIZE * (index))

TestSuite(layout, .timeout = 30);

static void make_plain(uint8_t *bytes)
{
    store_le32(bytes, 0x0BD10BD0);
    store_le32(bytes + 4, 1);
    store_le32(bytes + 24, 65536);
    store_le32(bytes + 28, 2);
    bytes[32] = bytes[56] = 1;
}

/* Two mirrors, each of two components of 1 MiB. */
static void make_composite(uint8_t *bytes)
{
    store_le32(bytes, 0x0BD60BD0);
    bytes[14] = 4;
    for (uint32_t i = 0; i < 4; i++) {
        store_le32(bytes + ENTRY(i), (1 + i / 2) << 16 | i);
        store_le32(bytes + ENTRY(i) + 4, 0x10);
        store_le32(bytes + ENTRY(i) + 8, i % 2 * MIB);
        store_le32(bytes + ENTRY(i) + 16, (i % 2 + 1) * MIB);
        store_le32(bytes + ENTRY(i) + 24, PART(i));
        store_le32(bytes + ENTRY(i) + 28, PLAIN_SIZE);
        make_plain(bytes + PART(i));
    }
}

struct row {
    size_t length;
    struct {
        size_t offset;
        uint32_t value;
    } changes[2];
    const char *outcome; /* the components of each mirror, or words of the error */
    enum layout_state state;
};

static void describe(struct span bytes, char *text)
{
    struct layout layout;

    if (layout_parse(&layout, bytes, &caller.error))
        return;
    for (const struct mirror *each = layout.mirrors; each < layout.mirrors + layout.mirror_count;
         each++) {
        *text++ = '[';
        for (size_t i = 0; i < each->count; i++)
            *text++ = "-OM"[each->components[i].kind];
        *text++ = ']';
    }
    layout_free(&layout);
}

static void check(void (*make)(uint8_t *), const struct row *rows, size_t count)
{
    for (const struct row *row = rows; row < rows + count; row++) {
        uint8_t whole[PART(4)] = {0};
        char text[32] = "";

        make(whole);
        for (size_t i = 0; i < 2 && (row->changes[i].offset || row->changes[i].value); i++)
            store_le32(whole + row->changes[i].offset, row->changes[i].value);
        const struct span bytes = {memcpy(malloc(MAX(row->length, 1)), whole, row->length),
                                   row->length};

        caller.error.text[0] = 0;
        describe(bytes, text);
        cr_expect(*text ? strcmp(text, row->outcome) == 0
                        : strstr(caller.error.text, row->outcome) != NULL,
                  "row %td: %s%s", row - rows, text, caller.error.text);
        cr_expect_eq(layout_state(bytes), row->state, "row %td", row - rows);
        free(bytes.bytes);
    }
}

Test(layout, plain)
{
    static const struct row rows[] = {
        {PLAIN_SIZE, .outcome = "[O]"},
        {0, .outcome = "[-]"},
        {3, .outcome = "malformed"},
        {PLAIN_SIZE - 1, .outcome = "malformed"},
        {4, {{0, 7}}, .outcome = "magic 0x7"},
        {4, {{0, 0x0BD70BD0}}, "magic", LAYOUT_FOREIGN},
        {4, {{0, 0x0CD50CD0}}, "magic", LAYOUT_FOREIGN},
        {32, {{4, 0x80000001}}, "released", LAYOUT_RELEASED},
        {32, {{4, 0x80000001}, {0, 0x0BD30BD0}}, "released", LAYOUT_RELEASED},
        {32, {{4, 0x80000001}, {0, 7}}, .outcome = "magic"},
        {31, {{4, 0x80000001}}, .outcome = "malformed"},
        {32, {{4, 0x100}}, .outcome = "[M]"},
        {PLAIN_SIZE, {{4, 0x201}}, .outcome = "[O]"},
        {PLAIN_SIZE, {{12, 1}}, .outcome = "[O]"}, /* where a composite has its state */
        {PLAIN_SIZE, {{24, 65536 + 4096}}, .outcome = "malformed"},
        {PLAIN_SIZE, {{28, 0}}, .outcome = "malformed"},
        {PLAIN_SIZE, {{32, 0}}, .outcome = "malformed"},
        {PLAIN_SIZE, {{56, 0}}, .outcome = "malformed"},
        {72, {{0, 0x0BD30BD0}, {28, 1}}, .outcome = "[O]"},
        {71, {{0, 0x0BD30BD0}, {28, 1}}, .outcome = "malformed"},
    };

    check(make_plain, rows, ARRAY_LENGTH(rows));
}

Test(layout, composite)
{
    static const struct row rows[] = {
        {PART(4), .outcome = "[OO][OO]"},
        {PART(4) - 1, .outcome = "malformed"},
        {31, .outcome = "magic"},
        {32, .outcome = "malformed"},
        {ENTRY(1) - 1, .outcome = "malformed"},
        {ENTRY(4) - 1, .outcome = "malformed"},
        {PART(4), {{12, 0}}, .outcome = "malformed"},
        {PART(4), {{12, 4 << 16 | 0x5}}, "[OO][OO]", LAYOUT_READ_ONLY},
        {PART(4), {{12, 4 << 16 | 0x3}}, .outcome = "[OO][OO]"},
        {PART(4), {{12, 3 << 16}}, .outcome = "[OO][O]"},
        {PART(4), {{ENTRY(1), 0x80010001}}, .outcome = "[OO][OO]"},
        {PART(4), {{ENTRY(1) + 4, 0}}, .outcome = "[O-][OO]"},
        {PART(4), {{ENTRY(1) + 4, 0x76}}, .outcome = "[OO][OO]"},
        {PART(4), {{ENTRY(1) + 4, 0x11}, {ENTRY(3) + 4, 0}}, .outcome = "[O-]"},
        {PART(4), {{ENTRY(1) + 4, 0}, {ENTRY(2) + 4, 0x90}}, .outcome = "[O-]"},
        {PART(4), {{ENTRY(0) + 8, 1}}, .outcome = "malformed"},
        {PART(4), {{ENTRY(3) + 16, MIB}}, .outcome = "[OO][OO]"},
        {PART(4), {{ENTRY(3) + 16, MIB - 1}}, .outcome = "malformed"},
        {PART(4), {{ENTRY(0) + 24, PART(4) - 31}}, .outcome = "malformed"},
        {PART(4), {{ENTRY(0) + 28, PLAIN_SIZE + ENTRY(4)}}, .outcome = "[OO][OO]"},
        {PART(4), {{ENTRY(0) + 28, PLAIN_SIZE + ENTRY(4) + 1}}, .outcome = "malformed"},
        {PART(4), {{PART(0) + 4, 0x100}}, .outcome = "[MO][OO]"},
        {PART(4), {{PART(1) + 4, 0x100}}, .outcome = "malformed"},
        {PART(4), {{PART(0) + 4, 0x80000001}}, "released", LAYOUT_RELEASED},
    };

    check(make_composite, rows, ARRAY_LENGTH(rows));
}

Test(layout, an_extent_ends_with_its_stripe_or_its_component)
{
    static const struct {
        struct component component;
        uint64_t offset;
        struct extent extent;
    } rows[] = {
        {{COMPONENT_EMPTY, 10, 100, 0, 0, NULL}, 30, {0, 30, 70}},
        {{COMPONENT_ON_OSTS, 0, 1000, 100, 1, NULL}, 230, {0, 230, 770}},
        {{COMPONENT_ON_OSTS, 0, 1000, 100, 3, NULL}, 730, {1, 230, 70}},
        {{COMPONENT_ON_OSTS, 700, 750, 100, 3, NULL}, 730, {1, 230, 20}},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        const struct extent extent = component_map(&rows[i].component, rows[i].offset);

        cr_expect(extent.stripe == rows[i].extent.stripe &&
                      extent.offset == rows[i].extent.offset &&
                      extent.length == rows[i].extent.length,
                  "row %zu", i);
        cr_expect_eq(component_file_size(&rows[i].component, extent.stripe, 0), 0);
    }
}
