#include "selftest/console.h"

#include <errno.h>
#include <unistd.h>

/* The timeout for removing the session from a node that has already failed. */
#define SHORT_WAIT SECOND

static const char *purpose_of(enum selftest_service service)
{
    switch (service) {
    case SELFTEST_MAKE_SESSION:
        return "start a session";
    case SELFTEST_REMOVE_SESSION:
        return "end the session";
    case SELFTEST_ADD_TEST:
        return "add the test";
    case SELFTEST_STAT:
        return "give its counters";
    default:
        return "run or stop the test";
    }
}

static int report_no_answer(const struct call *call, const char *name)
{
    if (call->status != -ETIMEDOUT)
        return FAILURE("cannot reach %s: %s", name, efalnet_status_text(call->status));
    if (call->service == SELFTEST_MAKE_SESSION)
        return FAILURE("%s does not answer; check the NID, and on that node run 'modprobe "
                       "lnet_selftest' or 'efalnetctl selftest --serve'",
                       name);
    return FAILURE("%s did not answer when asked to %s; check that it still runs, or raise "
                   "--timeout",
                   name, purpose_of(call->service));
}

static int check_reply(const struct member *member)
{
    const struct selftest_message *reply = &member->call.reply;
    struct nid_text name = small_nid_text(member->nid);
    if (member->call.status)
        return report_no_answer(&member->call, name.text);
    bool ours = selftest_same_session(reply->session, member->console->session);
    if (reply->service == SELFTEST_REMOVE_SESSION && (!ours || !reply->status))
        return EXIT_SUCCESS;
    if (reply->service == SELFTEST_MAKE_SESSION && reply->status == EBUSY)
        return FAILURE("%s is busy with the session '%s' of %s; end that session, wait until it "
                       "has been idle for %u s, or take the node with --force",
                       name.text, reply->name, small_nid_text(reply->session.nid).text,
                       reply->timeout_seconds);
    if (reply->service != SELFTEST_MAKE_SESSION && !ours)
        return FAILURE("%s has lost the session: it restarted, or another console took it; run "
                       "the test again",
                       name.text);
    if (reply->status || !ours)
        return FAILURE("%s refused to %s: %s", name.text, purpose_of(reply->service),
                       strerror(reply->status ? (int)reply->status : EPROTO));
    if (reply->features != SELFTEST_BYTE_LENGTHS)
        return FAILURE("%s has an lnet_selftest that counts in pages; upgrade it", name.text);
    return EXIT_SUCCESS;
}

static void on_answer(void *owner)
{
    struct member *member = owner;
    member->console->awaited--;
}

static bool is_asked(const struct member *member, unsigned roles, enum selftest_service service)
{
    return member->roles & roles &&
           (service == SELFTEST_REMOVE_SESSION ? member->joined : !member->failed);
}

static void await_answers(struct console *console, enum selftest_service service)
{
    struct endpoint *endpoint = &console->endpoint;
    while (console->awaited && !endpoint_poll(endpoint)) {
        bool hurried = stop_requested() && service == SELFTEST_MAKE_SESSION;
        for (uint32_t i = 0; i < console->member_count; i++) {
            struct member *member = &console->members[i];
            if (hurried || member->failed)
                member->call.deadline = MIN(member->call.deadline, endpoint->now + SHORT_WAIT);
        }
    }
}

int console_ask(struct console *console, unsigned roles, struct selftest_message request)
{
    struct member *end = console->members + console->member_count;
    if (console->endpoint.status)
        return EXIT_FAILURE;
    request.features = SELFTEST_BYTE_LENGTHS;
    request.session = console->session;
    for (struct member *member = console->members; member < end; member++) {
        if (!is_asked(member, roles, request.service))
            continue;
        call_start(&member->call, (struct selftest_destination){member->nid, SELFTEST_PID},
                   &request, request.is_client ? &console->servers : NULL);
        console->awaited++;
    }
    await_answers(console, request.service);

    int status = console->endpoint.status;
    for (struct member *member = console->members; member < end; member++) {
        if (console->endpoint.status || !is_asked(member, roles, request.service))
            continue;
        /* A silent node may have made the session, and only its reply been lost. */
        if (request.service == SELFTEST_MAKE_SESSION)
            member->joined = member->call.status == -ETIMEDOUT ||
                             (!member->call.status && !member->call.reply.status);
        else if (request.service == SELFTEST_REMOVE_SESSION)
            member->joined = false;
        if (!member->failed && check_reply(member)) {
            member->failed = true;
            status = EXIT_FAILURE;
        }
    }
    return status;
}

/* A session is named by a small NID of its console. */
static int name_session(struct console *console)
{
    json_t *tree = endpoint_show(&console->endpoint, "net show");
    if (!tree)
        return EXIT_FAILURE;
    const json_t *nets = json_object_get(tree, "net");
    console->session = SELFTEST_NO_SESSION;
    for (size_t i = json_array_size(nets); i-- > 0;) {
        const json_t *interfaces = json_object_get(json_array_get(nets, i), "local NI(s)");
        const char *text = json_string_value(json_object_get(json_array_get(interfaces, 0), "nid"));
        struct nid nid;
        if (text && !nid_parse(text, &nid) && !nid_is_large(&nid) && nid.type != NET_TYPE_LO)
            console->session =
                (struct selftest_session_id){nid_to_small(&nid), console->endpoint.next_id++ >> 1};
    }
    json_decref(tree);
    if (selftest_same_session(console->session, SELFTEST_NO_SESSION))
        return FAILURE("this node has no small NID, and lnet_selftest has room for no other; give "
                       "it a tcp network over IPv4");
    return EXIT_SUCCESS;
}

static void add_member(struct console *console, uint64_t nid, unsigned roles, struct span memory)
{
    struct member *member = &console->members[console->member_count];
    *member = (struct member){.console = console, .nid = nid, .roles = roles};
    call_init(&member->call, &console->endpoint,
              span_at(memory, console->member_count++ * CALL_MEMORY), on_answer, member);
}

static int add_members(struct console *console, const struct plan *plan)
{
    const struct group *servers = &plan->servers;
    const struct group *clients = &plan->clients;
    struct call_bulk *list = &console->servers;
    struct span memory;
    list->length = servers->count * SELFTEST_DESTINATION_SIZE;
    list->access = EFALNET_ALLOW_GET;
    if (endpoint_allocate(&console->endpoint, list->length, EFALNET_REGION_PRIVATE_SOURCE,
                          &list->span) ||
        endpoint_allocate(&console->endpoint, (servers->count + clients->count) * CALL_MEMORY,
                          EFALNET_REGION_PRIVATE_SOURCE | EFALNET_REGION_SINK, &memory))
        return EXIT_FAILURE;
    for (uint32_t i = 0; i < servers->count; i++) {
        uint64_t nid = servers->nids[i];
        add_member(console, nid, group_has(clients, nid) ? ROLE_ANY : ROLE_SERVER, memory);
        selftest_destination_encode((struct selftest_destination){nid, SELFTEST_PID},
                                    span_data(list->span) + i * SELFTEST_DESTINATION_SIZE);
    }
    for (uint32_t i = 0; i < clients->count; i++)
        if (!group_has(servers, clients->nids[i]))
            add_member(console, clients->nids[i], ROLE_CLIENT, memory);
    return EXIT_SUCCESS;
}

int console_open(struct console *console, struct session *session, const struct plan *plan)
{
    if (endpoint_open(&console->endpoint, session, plan->timeout_ms) || name_session(console) ||
        add_members(console, plan))
        return EXIT_FAILURE;
    struct selftest_message request = {.service = SELFTEST_MAKE_SESSION, .force = plan->force};
    snprintf(request.name, sizeof request.name, "efalnetctl-%d", getpid());
    catch_stop_to_clean_up();
    return console_ask(console, ROLE_ANY, request);
}

/* Clients first, so that none is left sending to a node that is no longer a server. */
int console_close(struct console *console)
{
    struct selftest_message request = {.service = SELFTEST_REMOVE_SESSION};
    int status = console_ask(console, ROLE_CLIENT, request);
    return console_ask(console, ROLE_SERVER, request) ? EXIT_FAILURE : status;
}
