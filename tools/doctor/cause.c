#include "doctor/cause.h"

#include <assert.h>

const struct cause cause_no_network = {
    "no-network",
    {"the network is not configured here, or its interfaces have failed",
     "mend its interfaces, or add the network with 'efalnetctl net add', or a route to it "
     "with 'efalnetctl route add'"},
};

const struct cause cause_host_down = {
    "host-down",
    {"the host is down, or a firewall or the security group drops the port",
     "see that it runs, and allow that TCP port in both directions"},
};

const struct cause cause_silent = {
    "silent",
    {"it is down, it has restarted under another NID, or the security group or a firewall drops "
     "that network's traffic",
     "name the peer by its tcp NID, which tells these apart"},
};

const struct cause cause_not_listed = {
    "not-listed",
    {"the NID is mistyped or out of date, or its device is missing",
     "use a NID that it lists, or run the doctor on that host"},
};

const struct cause cause_peer_down = {
    "peer-down",
    {"the peer reports that its device has failed or has lost its link",
     "see that host's log and dmesg"},
};

const struct cause cause_dead_rail = {
    "dead-rail",
    {"the peer answers on another rail, so the fault is in this rail's two interfaces or between "
     "them",
     "compare their link, subnet, routes and security group with those of a rail that works; "
     "traffic returns by itself"},
};

const struct cause cause_security_group = {
    "security-group",
    {"it is alive on TCP but silent on EFA, which points at the security group",
     "give both hosts a security group that allows all traffic in from itself and out to itself "
     "(0.0.0.0/0 does not cover EFA), and keep them in one Availability Zone"},
};

const struct cause cause_refused = {
    "refused",
    {"it is short of memory or queue pairs, or holds an old connection of ours",
     "see the log of both nodes"},
};

const struct cause cause_no_read = {
    "no-read",
    {"SENDs pass but READs do not: the devices differ in generation, or one side cannot register "
     "memory",
     "use like instance types, and see the log of both nodes"},
};

const struct cause cause_no_return_route = {
    "no-return-route",
    {"it answers through the gateway, but has no working route for messages of its own",
     "give it a route to this network; 'efalnetctl doctor NID' prints the command"},
};

const struct cause *cause_of_connection(int status)
{
    static const struct cause not_listening = {
        "not-listening",
        {"the host is up, but LNet does not listen on that port",
         "start LNet or efalnetd there, with the same 'accept_port'"},
    };
    static const struct cause no_route = {
        "no-ip-route",
        {"this host has no route to that address", "see ip route and ip rule"},
    };

    if (status == -ECONNREFUSED)
        return &not_listening;
    /* Linux gives the last two for a blackhole and for a route that prohibits. */
    if (status == -ENETUNREACH || status == -EINVAL || status == -EACCES)
        return &no_route;
    return &cause_host_down;
}

const struct cause *cause_of_tcp_ping(int status)
{
    static const struct cause not_lnet = {
        "not-lnet",
        {"what answers there does not speak LNet as we do", "see what holds the port on that host"},
    };
    static const struct cause no_answer = {
        "no-answer",
        {"LNet there has another NID or network number, turns our port away, or is stuck",
         "compare 'net show' on both nodes, and see the log of both"},
    };

    return status == -EPROTO ? &not_lnet : &no_answer;
}

const struct cause *cause_of_error(int status)
{
    static const struct cause version = {
        "version",
        {"it shares no version of the protocol with this node",
         "use small NIDs, or update kefalnd there"},
    };
    static const struct cause no_handle = {
        "no-address-handle",
        {"the local device has no address handle left", "use fewer peers on this device"},
    };
    static const struct cause not_sent = {
        "not-sent",
        {"the local interface could not send it", "see the daemon's log"},
    };

    assert(status < 0 && !is_silence(status));
    if (is_refusal(status))
        return &cause_refused;
    if (status == -EPROTONOSUPPORT)
        return &version;
    return status == -ENOBUFS ? &no_handle : &not_sent;
}
