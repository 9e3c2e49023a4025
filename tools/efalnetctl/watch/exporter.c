/* metrics --listen: one thread, and a new connection to the daemon for each scrape. */
#include "efalnetctl/watch/watch.h"

#include <ctype.h>
#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#define CONNECTIONS_MAX 64U
#define IDLE_SECONDS 30U

static enum MHD_Result send_response(struct MHD_Connection *connection, unsigned code,
                                     struct MHD_Response *response)
{
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            "text/plain; version=0.0.4; charset=utf-8");
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    enum MHD_Result result = MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result refuse(struct MHD_Connection *connection, unsigned code)
{
    static char text[] = "Try GET /metrics.\n";
    return send_response(
        connection, code,
        MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_PERSISTENT));
}

static struct MHD_Response *scrape(struct session *session)
{
    char *text = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&text, &length);
    if (!stream)
        return NULL;
    if (metrics_write(session, stream))
        metrics_write_absence(stream);
    efalnet_close(session->net);
    session->net = NULL;
    bool whole = !ferror(stream);
    struct MHD_Response *response =
        fclose(stream) == 0 && whole
            ? MHD_create_response_from_buffer(length, text, MHD_RESPMEM_MUST_FREE)
            : NULL;
    if (!response)
        free(text);
    return response;
}

static enum MHD_Result answer(void *session, struct MHD_Connection *connection, const char *url,
                              const char *method, const char *version, const char *upload,
                              /* NOLINTNEXTLINE(readability-non-const-parameter): the library's */
                              size_t *upload_size, void **state)
{
    (void)version, (void)upload, (void)upload_size, (void)state;
    if (strcmp(url, "/metrics") != 0)
        return refuse(connection, MHD_HTTP_NOT_FOUND);
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
        return refuse(connection, MHD_HTTP_METHOD_NOT_ALLOWED);
    return send_response(connection, MHD_HTTP_OK, scrape(session));
}

static bool is_port(const char *text)
{
    char *end;
    return isdigit((unsigned char)*text) && strtoul(text, &end, 10) <= UINT16_MAX && !*end;
}

static int parse_address(const char *text, struct addrinfo **address)
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                                   .ai_socktype = SOCK_STREAM};
    const char *colon = strrchr(text, ':');
    const char *port = colon ? colon + 1 : text;
    char host[NI_MAXHOST] = "127.0.0.1";
    int brackets = colon && text[0] == '[' && colon[-1] == ']';
    if (colon == text)
        snprintf(host, sizeof host, "0.0.0.0");
    else if (colon)
        snprintf(host, sizeof host, "%.*s", (int)(colon - text) - 2 * brackets, text + brackets);
    if (!is_port(port) || (!brackets && strchr(host, ':')) ||
        getaddrinfo(host, port, &hints, address) != 0)
        return MISUSE("--listen takes a port, or an address and a port, as in 0.0.0.0:9988 or "
                      "[::]:9988, not '%s'",
                      text);
    return EXIT_SUCCESS;
}

/* We make the socket, because the library does not say why it could not. */
static int open_listener(const char *text, int *listener)
{
    struct addrinfo *address;
    int status = parse_address(text, &address);
    if (status)
        return status;
    *listener = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (*listener < 0 || setsockopt(*listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        bind(*listener, address->ai_addr, address->ai_addrlen) || listen(*listener, SOMAXCONN))
        status = FAILURE("cannot listen on %s: %s", text, strerror(errno));
    if (status && *listener >= 0)
        close(*listener);
    freeaddrinfo(address);
    return status;
}

/* Port 0 has become a real one by now. */
static void announce_address(int listener)
{
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof address;
    char host[NI_MAXHOST] = "";
    char port[NI_MAXSERV] = "";
    char line[sizeof host + sizeof port + 32];
    if (getsockname(listener, (struct sockaddr *)&address, &length) == 0)
        getnameinfo((struct sockaddr *)&address, length, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    bool brackets = address.ss_family == AF_INET6;
    snprintf(line, sizeof line, "serving http://%s%s%s:%s/metrics", brackets ? "[" : "", host,
             brackets ? "]" : "", port);
    catch_stop_and_say(line);
}

static void serve_until_stopped(struct MHD_Daemon *server)
{
    struct pollfd events = {.fd = MHD_get_daemon_info(server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd,
                            .events = POLLIN};

    while (!stop_requested()) {
        MHD_UNSIGNED_LONG_LONG due_ms;

        MHD_run(server);
        bool is_due = MHD_get_timeout(server, &due_ms) == MHD_YES && due_ms < STOP_CHECK_MS;

        poll(&events, 1, is_due ? (int)due_ms : STOP_CHECK_MS);
    }
}

int metrics_serve(struct session *session)
{
    int listener;
    int status = open_listener(session->arguments.text[OPTION_LISTEN], &listener);
    if (status)
        return status;
    struct MHD_Daemon *server =
        MHD_start_daemon(MHD_USE_EPOLL, 0, NULL, NULL, answer, session, MHD_OPTION_LISTEN_SOCKET,
                         listener, MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX,
                         MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);
    if (!server)
        return FAILURE("cannot start the HTTP server: %s", strerror(errno));
    announce_address(listener);
    serve_until_stopped(server);
    MHD_stop_daemon(server);
    return EXIT_SUCCESS;
}
