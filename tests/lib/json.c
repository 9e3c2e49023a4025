#include "harness.h"

#include <stdlib.h>
#include <string.h>

static void release_json(void *json)
{
    json_decref(json);
}

json_t *json_parse(const char *text)
{
    json_error_t error;
    json_t *json = json_loads(text, JSON_REJECT_DUPLICATES, &error);

    if (!json)
        cr_assert_fail("%s, in:\n%s", error.text, text);
    return keep(json, release_json);
}

json_t *json_at(json_t *root, const char *path)
{
    json_t *value = root;

    for (char *rest = text_of("%s", path), *step; (step = strsep(&rest, "/"));)
        value = json_is_array(value) ? json_array_get(value, strtoul(step, NULL, 10))
                                     : json_object_get(value, step);
    if (!value)
        cr_assert_fail("no '%s' in %s", path, (char *)keep(json_dumps(root, 0), free));
    return value;
}

const char *text_at(json_t *root, const char *path)
{
    const char *text = json_string_value(json_at(root, path));

    if (!text)
        cr_assert_fail("'%s' is not a string", path);
    return text;
}

int64_t number_at(json_t *root, const char *path)
{
    json_t *value = json_at(root, path);

    if (!json_is_integer(value))
        cr_assert_fail("'%s' is not an integer", path);
    return json_integer_value(value);
}
