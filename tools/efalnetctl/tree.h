/* Reading the daemon's answers. What is missing, or of another type, reads as 0 or "". */
#pragma once

#include <jansson.h>

static inline json_int_t integer_in(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static inline const char *text_in(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}
