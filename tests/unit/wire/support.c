#include "support.h"

#include <criterion/criterion.h>
#include <stdlib.h>

struct bytes bytes_of(const char *hex)
{
    struct bytes bytes = {0};
    size_t group = 0;
    char *end;

    while (*hex) {
        if (*hex == ' ') {
            hex++;
        } else if (*hex == '(') {
            group = bytes.length;
            hex++;
        } else if (*hex == '*') {
            size_t size = bytes.length - group;
            size_t stop = group + size * strtoul(hex + 1, &end, 10);

            for (; bytes.length < stop; bytes.length++)
                bytes.data[bytes.length] = bytes.data[bytes.length - size];
            hex = end + 1;
        } else {
            bytes.data[bytes.length++] = (uint8_t)strtoul((char[]){hex[0], hex[1], 0}, NULL, 16);
            hex += 2;
        }
    }
    return bytes;
}

uint8_t *bytes_cut(const struct bytes *bytes, size_t length)
{
    uint8_t *copy = malloc(length ? length : 1);

    if (!copy)
        abort();
    return memcpy(copy, bytes->data, length);
}

void expect_bytes(const uint8_t *data, size_t length, const struct bytes *expected)
{
    size_t same = 0;

    cr_assert_eq(length, expected->length, "%zu bytes, not %zu", length, expected->length);
    while (same < length && data[same] == expected->data[same])
        same++;
    cr_assert_eq(same, length, "byte %zu differs", same);
}

void expect_fault(const char *fault, const char *expected)
{
    cr_expect(fault && strstr(fault, expected), "'%s' lacks '%s'", fault ? fault : "", expected);
}

struct nid nid_of(const char *text)
{
    struct nid nid;

    cr_assert_null(nid_parse(text, &nid), "%s", text);
    return nid;
}
