/* import --exec: the commands `ping` and `discover`, written as a file. */
#include "config/document.h"
#include "config/nid_range.h"
#include "efalnetctl/change/change.h"

#define DAY_MS 86400000

struct job {
    char *nids[NID_RANGE_MAX];
    int count;
    const char *source;
    int64_t timeout_ms; /* 0 if it is not given */
};

static void read_job(struct value section, struct job *job)
{
    if (!section.node)
        return;
    struct value nids = value_required(section, "nids");

    job->count = (int)value_series_length(nids, NID_RANGE_MAX);
    if (job->count == 0)
        value_fail(nids, "name at least one, as in '0: " NID_EXAMPLE "'");
    for (int i = 0; i < job->count; i++)
        job->nids[i] = (char *)value_text(value_series_item(nids, i));
    job->source = value_text(value_member(section, "source"));
    job->timeout_ms = value_number(value_member(section, "timeout"), 1, DAY_MS, 0);
}

static int run_job(struct session *session, struct job *job, const char *command,
                   int (*run)(struct session *))
{
    struct arguments *arguments = &session->arguments;

    if (job->count == 0)
        return EXIT_SUCCESS;
    session->command = command;
    arguments->words = job->nids;
    arguments->word_count = job->count;
    arguments->text[OPTION_SOURCE] = job->source;
    arguments->number[OPTION_TIMEOUT] = (uint64_t)job->timeout_ms;
    arguments->given |= job->timeout_ms ? WITH(TIMEOUT) : 0;

    int status = run(session);
    arguments->words = NULL;
    arguments->word_count = 0;
    return status;
}

int import_exec(struct session *session, const char *name, const struct input *input)
{
    struct document document;
    struct error error;
    struct job ping = {0};
    struct job discover = {0};
    struct value root = document_open(&document, name, input->data, input->length, &error);

    CHECK_KEYS(root, WORDS("ping", "discover"));
    CHECK_KEYS(value_member(root, "ping"), WORDS("nids", "source", "timeout"));
    CHECK_KEYS(value_member(root, "discover"), WORDS("nids"));
    read_job(value_member(root, "ping"), &ping);
    read_job(value_member(root, "discover"), &discover);

    int status =
        document.status ? FAILURE("%s", error.text) : run_job(session, &ping, "ping", command_ping);
    if (!document.status && run_job(session, &discover, "discover", command_discover))
        status = EXIT_FAILURE;
    document_close(&document);
    return status;
}
