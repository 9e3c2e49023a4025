/* NIDs as text. The client API writes "any NID" as zeros, whereas LNet has LNET_NID_ANY. */
#include "wire/nid.h"
#include "client/error.h"

#include <efalnet.h>

_Static_assert(sizeof(struct nid) == sizeof(struct efalnet_nid), "both are LNet's general form");
_Static_assert(sizeof(struct nid_text) == EFALNET_NID_TEXT_SIZE, "a released size");

int efalnet_nid_parse(const char *text, struct efalnet_nid *nid)
{
    struct nid parsed = nid_any;
    const char *cause = strcmp(text, "*") == 0 ? NULL : nid_parse(text, &parsed);
    if (cause)
        return CLIENT_FAIL(-EINVAL,
                           "'%.80s' is not a NID: %s; copy one from 'efalnetctl net show' on that "
                           "node",
                           text, cause);
    if (nid_is_any(&parsed))
        parsed = (struct nid){0};
    memcpy(nid, &parsed, sizeof *nid);
    return 0;
}

char *efalnet_nid_format(const struct efalnet_nid *nid, char *text)
{
    struct nid copy;
    memcpy(&copy, nid, sizeof copy);
    struct nid_text formatted = nid_text(nid_equal(&copy, &(struct nid){0}) ? &nid_any : &copy);
    return memcpy(text, formatted.text, strlen(formatted.text) + 1);
}
