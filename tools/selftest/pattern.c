#include "selftest/pattern.h"

#include "wire/bytes.h"

#include <sys/param.h>

#define PATTERN UINT64_C(0xeeb0eeb1eeb2eeb3)
#define WORD sizeof(uint64_t)

/* The simple check looks at the first and the last word of each page. */
static size_t last_word(size_t page, size_t length)
{
    return MIN(page + SELFTEST_PAGE_SIZE, length) - WORD;
}

void pattern_fill(uint8_t *data, size_t length)
{
    for (size_t offset = 0; offset < length; offset += WORD)
        store_le64(data + offset, PATTERN);
}

void pattern_poison(uint8_t *data, const struct selftest_bulk *bulk)
{
    if (bulk->check == SELFTEST_CHECK_FULL) {
        memset(data, 0, bulk->length);
        return;
    }
    for (size_t page = 0; page < bulk->length; page += SELFTEST_PAGE_SIZE) {
        store_le64(data + page, 0);
        store_le64(data + last_word(page, bulk->length), 0);
    }
}

bool pattern_holds(const uint8_t *data, const struct selftest_bulk *bulk)
{
    /* If each word equals the next, all equal the first. */
    if (bulk->check == SELFTEST_CHECK_FULL)
        return load_le64(data) == PATTERN && memcmp(data, data + WORD, bulk->length - WORD) == 0;
    for (size_t page = 0; page < bulk->length; page += SELFTEST_PAGE_SIZE)
        if (load_le64(data + page) != PATTERN ||
            load_le64(data + last_word(page, bulk->length)) != PATTERN)
            return false;
    return true;
}
