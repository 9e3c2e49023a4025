/* NIDs on the command line. */
#include "config/nid_range.h"
#include "efalnetctl/ctl.h"

int parse_nid(const char *text, struct efalnet_nid *nid)
{
    if (efalnet_nid_parse(text, nid) < 0)
        return MISUSE("%s", efalnet_error());
    if (memcmp(nid, &(struct efalnet_nid){0}, sizeof *nid) == 0)
        return MISUSE("'%s' stands for any NID; name one", text);
    return EXIT_SUCCESS;
}

int parse_nid_ranges(const struct arguments *arguments, struct nid_range *range)
{
    for (int i = 0; i < arguments->word_count; i++) {
        const char *cause = nid_range_expand(arguments->words[i], range);
        if (cause)
            return MISUSE("'%s' is not a NID: %s", arguments->words[i], cause);
    }
    return EXIT_SUCCESS;
}
