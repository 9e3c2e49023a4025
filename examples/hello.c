/* A first program: sends a message to this node, and receives it. */
#include <efalnet.h>
#include <stdio.h>

int main(void)
{
    struct efalnet *net;
    struct efalnet_inbox *inbox;
    struct efalnet_nid self;
    char text[64] = "";

    int failed = efalnet_open(NULL, &net) < 0 ||
                 efalnet_inbox_open(net, 40, 7, 0, &inbox) < 0 || /* portal 40, match bits 7 */
                 efalnet_nid_parse("0@lo", &self) < 0 ||
                 efalnet_put(net, &self, 40, 7, "hello, LNet", 11) < 0 ||
                 efalnet_receive(inbox, text, sizeof text - 1, NULL, 5000) < 0;
    if (failed)
        fprintf(stderr, "%s\n", efalnet_error());
    else
        puts(text);
    efalnet_close(net);
    return failed;
}
