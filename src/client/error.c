#include "client/error.h"

#include "base/text.h"

#include <efalnet.h>

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

_Thread_local struct error_text client_error;

void client_set_error(const char *format, ...)
{
    /* Format into a copy, because an argument may point to the previous error. */
    struct error_text line = {""};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line.text, sizeof line.text, format, arguments);
    va_end(arguments);

    text_hide_controls(line.text);
    client_error = line;
}

void client_set_errno(const char *action)
{
    client_set_error("cannot %s: %s", action, strerror(errno));
}

const char *efalnet_error(void)
{
    return client_error.text;
}

const char *efalnet_status_text(int status)
{
    switch (-(int64_t)status) {
    case ENETUNREACH:
        return "this node has no interface on that network; see 'efalnetctl net show'";
    case EADDRNOTAVAIL:
        return "the source NID is not one of this node's; see 'efalnetctl net show'";
    case ENETDOWN:
        return "the local interface is down; see 'efalnetctl net show' and the daemon's log";
    case EPROTONOSUPPORT:
        return "the peer speaks no protocol version that we do; see the daemon's log";
    case EAFNOSUPPORT:
        return "the next hop's protocol has no room for a large NID (TCP over IPv4, o2ib, or "
               "kefalnd 1.1.1 and earlier); use another route";
    case EOPNOTSUPP:
        return "the peer or the device does not support this, or no path can carry a dma-buf; see "
               "the daemon's log";
    case EPROTO:
        return "the peer broke the wire protocol; see the daemon's log";
    case EREMOTEIO:
        return "the peer refused the transfer and gave no known cause; see the peer's log";
    case ECONNRESET:
        return "the connection broke, and the message may not have arrived; check the peer";
    case EHOSTUNREACH:
        return "the peer does not answer; check that it runs and still has this NID";
    case ETIMEDOUT:
        return "no answer in time; the peer is down, or nothing there matches the portal and bits";
    case ENODATA:
        return "nothing on the peer matches the portal and bits; start the receiver first";
    case ECONNABORTED:
        return "efalnetd stopped while this was in flight; it may or may not have taken effect";
    case ENOTCONN:
        return "efalnetd has stopped and is not back yet; nothing was sent";
    case ESTALE:
        return "the offered file was changed or replaced during the transfer; get it again";
    case ECANCELED:
        return "it was unlinked before it finished";
    case ECOMM:
        return "the transfer failed on the network; see the daemon's log";
    case ESHUTDOWN:
        return "efalnetd has stopped; start it and connect again";
    case ENOBUFS:
        return "the peer's program has stopped receiving, or the local EFA device is at its limit "
               "of address handles; try again later";
    case ENOMEM:
        return "efalnetd or the peer is out of memory; try again with less in flight";
    case EMSGSIZE:
        return "the message is over 1 MiB, or the reply is longer than the buffer; use pieces";
    case EINVAL:
        return "a field is not valid; check the NID, the flags, and an entry's threshold and "
               "max_size";
    case EBADF:
        return "the region does not exist; create it first";
    case EFAULT:
        return "the buffer is not inside its region; check the offset and the length";
    case EACCES:
        return "the region does not allow this; data leaves from a PRIVATE_SOURCE or SOURCE, and "
               "arrives in a SINK";
    case EPERM:
        return "that portal is LNet's or Lustre's; use one from 34 to 49, or see "
               "'lustre_group'";
    case EADDRINUSE:
        return "that portal belongs to another user, or is in 'reserved_portals'; use another";
    case EDQUOT:
        return "this user is at its limit of operations; wait, or raise 'operations' under "
               "'user_limits'";
    case ENOSPC:
        return "this user is at its limit of entries; unlink some, or raise 'entries' under "
               "'user_limits'";
    default:
        return strerror((int)-(int64_t)status);
    }
}
