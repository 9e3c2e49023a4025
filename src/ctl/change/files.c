/* import and export. */
#include "ctl/change/change.h"

#include <errno.h>
#include <resolv.h>
#include <string.h>

/* In base64, it fits a control request. */
#define IMPORT_SIZE_MAX (11U << 20)

/* A file may have any encoding, and JSON has one. */
static json_t *pack_bytes(const struct input *input)
{
    size_t room = input->length / 3 * 4 + 5;
    char *text = malloc(room);
    json_t *packed = NULL;

    if (text && b64_ntop((const unsigned char *)input->data, input->length, text, room) >= 0)
        packed = json_string(text);
    free(text);
    return packed;
}

int command_import(struct session *session)
{
    const struct arguments *arguments = &session->arguments;
    const char *path = arguments->word_count ? arguments->words[0] : "-";
    bool deletes = arguments->given & WITH(DEL);
    struct input input;

    if (deletes && arguments->given & WITH(ADD))
        return MISUSE("give --add or --del, not both");

    int status = input_read(path, IMPORT_SIZE_MAX,
                            "larger than the 11 MiB that import takes; use it as the daemon's "
                            "file and reload, or import it in parts",
                            &input);
    if (!status)
        status = change_request(session,
                                json_pack("{s:s, s:o, s:b}", "name",
                                          strcmp(path, "-") == 0 ? "standard input" : path,
                                          "base64", pack_bytes(&input), "delete", deletes),
                                NULL);
    free(input.data);
    return status;
}

int command_export(struct session *session)
{
    const struct arguments *arguments = &session->arguments;
    const char *path = arguments->word_count ? arguments->words[0] : "-";
    json_t *tree;
    int status = change_request(
        session, json_pack("{s:b}", "backup", (arguments->given & WITH(BACKUP)) != 0), &tree);

    if (status)
        return status;
    /* Only now, so that a failure leaves the file as it was. */
    if (strcmp(path, "-") != 0 && !freopen(path, "we", stdout)) {
        json_decref(tree);
        return FAILURE("cannot write %s: %s", path, strerror(errno));
    }
    return output_tree(session, tree, INDENT_WIDE);
}
