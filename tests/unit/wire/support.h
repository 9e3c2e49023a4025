/* Test data as text. */
#pragma once

#include "wire/nid.h"

#include <stddef.h>

struct bytes {
    size_t length;
    uint8_t data[9000];
};

/* Reads hexadecimal, in which spaces are ignored and (xx*n) is n times the bytes xx. */
struct bytes bytes_of(const char *hex);

/* A copy on the heap of just that length, so that a sanitizer sees any read past its end. */
uint8_t *bytes_cut(const struct bytes *bytes, size_t length);

void expect_bytes(const uint8_t *data, size_t length, const struct bytes *expected);
void expect_fault(const char *fault, const char *expected);

struct nid nid_of(const char *text);
