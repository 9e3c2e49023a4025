/* doctor: gathers the facts, checks them, and prints the report. */
#include "doctor/check.h"
#include "doctor/gather.h"
#include "efalnetctl/command.h"

#define DEFAULT_TIMEOUT_MS 3000

enum {
    OPTION_CONFIG = OPTION_OWN
};

static int read_nid(const char *text, struct nid *nid)
{
    const char *cause = nid_parse(text, nid);

    if (cause)
        return MISUSE("'%s' is not a NID: %s", text, cause);
    if (nid->type == NET_TYPE_LO)
        return MISUSE("the doctor checks the NIDs of other nodes; try 'efalnetctl ping %s'", text);
    return EXIT_SUCCESS;
}

static void examine_nid(struct examination *examination, const struct nid *nid,
                        struct report *report)
{
    if (gather_routes(examination, nid)) {
        if (check_sink(report, &examination->peer))
            check_routes(report, &examination->host, &examination->routes);
        return;
    }
    gather_peer(examination, nid);
    gather_forwarding(examination);
    check_peer(report, &examination->host, &examination->peer);
}

/* `nid` may be NULL. */
static int examine(const struct arguments *arguments, const struct nid *nid, struct report *report)
{
    struct examination *examination = calloc(1, sizeof *examination);

    if (!examination)
        return FAILURE("out of memory");
    examination->timeout_ms =
        (uint32_t)arguments_number(arguments, OPTION_TIMEOUT, DEFAULT_TIMEOUT_MS);
    gather_host(examination, arguments->text[OPTION_CONFIG], arguments->text[OPTION_SOCKET]);
    check_host(report, &examination->host);
    if (nid)
        examine_nid(examination, nid, report);
    examination_end(examination);
    free(examination);
    return EXIT_SUCCESS;
}

static int command_doctor(struct session *session)
{
    const struct arguments *arguments = &session->arguments;
    struct nid nid;
    int status = arguments->word_count ? read_nid(arguments->words[0], &nid) : EXIT_SUCCESS;

    if (status)
        return status;
    struct report report = {.checks = json_array()};

    status = examine(arguments, arguments->word_count ? &nid : NULL, &report);
    if (!status && arguments->given & WITH(JSON))
        status = output_tree(session, json_pack("{s:O}", "doctor", report.checks), INDENT_NARROW);
    else if (!status)
        report_print(&report, stdout);
    json_decref(report.checks);
    return status || report.counts[RESULT_FAILED] ? EXIT_FAILURE : EXIT_SUCCESS;
}

static const struct option_spec options[OPTION_LIMIT] = {
    [OPTION_TIMEOUT] = {"timeout", "S", "for each step towards the peer (default 3)",
                        .kind = VALUE_SECONDS},
    [OPTION_CONFIG] = {"config", "FILE", "the daemon's (default " CONFIG_DEFAULT_PATH ")",
                       .kind = VALUE_PATH},
};

static const struct command commands[] = {
    {"doctor", "[NID] [--config FILE] [--timeout S]",
     "Find out why EFA or a route does not work, here or to a peer", "doctor 10.0.0.2@tcp",
     command_doctor, .optional = WITH(CONFIG) | WITH(TIMEOUT), .most_operands = 1,
     .nid_operands = 1},
};

const struct command_group doctor_commands = {"Find a fault", options, commands,
                                              ARRAY_LENGTH(commands)};
