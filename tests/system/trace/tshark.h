#pragma once

/* What tshark, with our dissector, prints of each packet: the fields, with a '|' between them. */
char *tshark_fields(const char *pcap, const char *filter, const char *const *fields);
