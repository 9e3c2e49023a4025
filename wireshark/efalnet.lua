-- A Wireshark dissector for the pcap files of `efalnetctl trace`: the pseudo-header (efatrace), the
-- frames of LNet's EFA and o2ib drivers (efalnd, o2iblnd), and the LNet header (efalnet). See
-- docs/reference/trace.md.

local trace = Proto("efatrace", "efalnetd Trace")
local efalnd = Proto("efalnd", "LNet over EFA")
local o2iblnd = Proto("o2iblnd", "LNet over InfiniBand, RoCE and iWARP")
local lnet = Proto("efalnet", "LNet Message")

local TRACE_MAGIC, TRACE_VERSION, PSEUDO_HEADER_SIZE = "EFLN", 1, 56
local KIND_EFA, KIND_HEADER, KIND_O2IB, INCOMING = 1, 2, 3, 0
local MAGIC, VERSION_SMALL, VERSION, FRAME_MAX = 0x2be092be, 0x81, 0x82, 8900
local NID_SIZE, SMALL_NID_SIZE, LNET_TAIL_SIZE, LNET_MTU, QP_SIZE = 20, 8, 56, 1048576, 6
local ACK, PUT, GET, REPLY = 0, 1, 2, 3
local ANY_NID = "<?>"

local frame_types = {
    "CONN_PROBE", "CONN_PROBE_RESP", "CONN_REQ", "CONN_REQ_ACK", "IMMEDIATE", "NACK",
    "PUTR_REQ", "PUTR_DONE", "GETR_REQ", "GETR_ACK", "GETR_DONE",
}
local message_types = { [ACK] = "ACK", [PUT] = "PUT", [GET] = "GET", [REPLY] = "REPLY" }
local statuses = {
    [0] = "done", [1] = "operation not supported", [2] = "out of memory", [3] = "other error",
    [20] = "transfer failed", [21] = "nothing matched", [22] = "bad buffer",
    [23] = "mapping failed", [24] = "version not supported",
}

-- Gives a protocol its fields, from rows of: constructor, name, label, display, value names.
local function declare(protocol, prefix, rows)
    local fields = {}
    for _, row in ipairs(rows) do
        fields[row[2]] = ProtoField[row[1]](prefix .. row[2], row[3], row[4], row[5])
    end
    protocol.fields = fields
    return fields
end

local trace_fields = declare(trace, "efatrace.", {
    { "uint8", "version", "Version" },
    { "uint8", "kind", "Kind", base.DEC, { "EFA frame", "LNet header", "o2ib frame" } },
    { "uint8", "direction", "Direction", base.DEC, { [0] = "in", [1] = "out" } },
    { "uint16", "worker", "Worker (65535 is the control thread)" },
    { "uint32", "lost", "Records lost before this one" },
    { "string", "local", "Local NID" },
    { "string", "peer", "Peer NID" },
})

local frame_fields = declare(efalnd, "efalnd.", {
    { "uint32", "magic", "Magic", base.HEX },
    { "uint8", "version", "Version", base.HEX },
    { "uint8", "type", "Type", base.DEC, frame_types },
    { "uint16", "length", "Length" },
    { "string", "src", "Source NID" },
    { "string", "dst", "Destination NID" },
    { "uint64", "dst_epoch", "Destination epoch" },
    { "uint32", "dst_conn_id", "Destination connection id", base.HEX },
    { "uint8", "credits", "Credits" },
    { "uint16", "lnd_version", "Driver version", base.HEX },
    { "ipv6", "gid", "GID" },
    { "uint64", "epoch", "Epoch" },
    { "uint16", "manager_qp", "Manager QP" },
    { "uint32", "manager_qkey", "Manager qkey", base.HEX },
    { "uint64", "capabilities", "Capabilities", base.HEX },
    { "uint64", "reserved", "Reserved", base.HEX },
    { "uint64", "requests", "Requests", base.HEX },
    { "uint16", "status", "Status", base.DEC, statuses },
    { "uint8", "lowest_version", "Lowest version", base.HEX },
    { "uint8", "highest_version", "Highest version", base.HEX },
    { "uint32", "conn_id", "Connection id", base.HEX },
    { "uint32", "qp_count", "Data QPs" },
    { "uint16", "qp", "Data QP" },
    { "uint32", "qkey", "Data qkey", base.HEX },
    { "uint64", "cookie", "Cookie", base.HEX },
    { "uint64", "source_cookie", "Source cookie", base.HEX },
    { "uint32", "read_key", "Key to READ with", base.HEX },
    { "uint64", "read_address", "Address to READ from", base.HEX },
    { "uint32", "read_length", "Length to READ" },
})

local message_fields = declare(lnet, "efalnet.", {
    { "string", "dst", "Destination NID" },
    { "string", "src", "Source NID" },
    { "uint32", "dst_pid", "Destination PID" },
    { "uint32", "src_pid", "Source PID" },
    { "uint32", "type", "Type", base.DEC, message_types },
    { "uint32", "payload_length", "Payload length" },
    { "bytes", "handle", "Handle" },
    { "uint64", "match", "Match bits", base.HEX },
    { "uint64", "header_data", "Header data", base.HEX },
    { "uint32", "portal", "Portal" },
    { "uint32", "offset", "Offset" },
    { "uint32", "sink_length", "Sink length" },
    { "uint32", "ack_length", "Length taken" },
    { "bytes", "payload", "Payload" },
})

local function malformed_mark(name)
    return ProtoExpert.new(name, "Malformed", expert.group.MALFORMED, expert.severity.ERROR)
end

local malformed, o2ib_malformed = malformed_mark("efalnd.malformed"), malformed_mark("o2iblnd.malformed")
local unreadable = ProtoExpert.new("efatrace.unknown", "Not a record of a known version",
    expert.group.UNDECODED, expert.severity.WARN)
local gap = ProtoExpert.new("efatrace.gap", "Records were lost before this one",
    expert.group.SEQUENCE, expert.severity.WARN)
efalnd.experts = { malformed }
o2iblnd.experts = { o2ib_malformed }
trace.experts = { unreadable, gap }

-- NIDs, as lnetctl prints them.

local nets = {
    [2] = "tcp", [5] = "o2ib", [9] = "lo", [13] = "gni", [14] = "gip", [15] = "ptlf", [16] = "kfi",
    [18] = "efa", [19] = "bxi3f",
}
local dotted = { tcp = true, o2ib = true, gip = true, efa = true }

local function nid_text(net_type, number, address)
    local net = nets[net_type]
    if net_type == 0xff then
        return ANY_NID
    elseif type(address) == "number" and dotted[net] then
        address = string.format("%d.%d.%d.%d", math.floor(address / 2 ^ 24),
            math.floor(address / 2 ^ 16) % 256, math.floor(address / 2 ^ 8) % 256, address % 256)
    elseif type(address) == "number" then
        address = string.format(net and "%d" or "%x", address)
    end
    if not net then
        return string.format("%s@<%d:%d>", address, net_type, number)
    end
    return address .. "@" .. net .. (number == 0 and "" or string.format("%d", number))
end

local function read_nid(bytes, big_endian)
    if big_endian then
        return nid_text(bytes(1, 1):uint(), bytes(2, 2):uint(), bytes(4, 4):uint())
    elseif bytes:len() == 8 then
        return nid_text(bytes(6, 1):uint(), bytes(4, 2):le_uint(), bytes(0, 4):le_uint())
    end
    local address = bytes(0, 1):uint() == 0 and bytes(4, 4):uint() or tostring(bytes(4, 16):ipv6())
    return nid_text(bytes(1, 1):uint(), bytes(2, 2):uint(), address)
end

-- A reader walks a packet and adds fields to a tree. It is thrown out of a packet that is malformed,
-- or that the capture has cut short.

local Reader = {}
Reader.__index = Reader

local function require_that(condition, fault)
    if not condition then
        error({ fault = fault })
    end
end

function Reader:take(size)
    if self.at + size > self.tvb:len() then
        error({})
    end
    self.at = self.at + size
    return self.tvb(self.at - size, size)
end

function Reader:number(name, size)
    local bytes = self:take(size)
    self.tree:add_le(self.fields[name], bytes)
    return size == 8 and bytes:le_uint64() or bytes:le_uint()
end

-- A number in the sender's byte order.
function Reader:host_number(name, size)
    if not self.big_endian then
        return self:number(name, size)
    end
    local bytes = self:take(size)
    self.tree:add(self.fields[name], bytes)
    return size == 8 and bytes:uint64() or bytes:uint()
end

function Reader:bytes(name, size)
    self.tree:add(self.fields[name], self:take(size))
end

function Reader:nid(name, size, big_endian)
    local bytes = self:take(size)
    local text = read_nid(bytes, big_endian)
    self.tree:add(self.fields[name], bytes, text)
    return text
end

function Reader:enter(protocol, fields, size)
    self.tree = self.root:add(protocol, self.tvb(self.at, math.min(size, self.tvb:len() - self.at)))
    self.fields = fields
end

function Reader:note(format, ...)
    table.insert(self.notes, string.format(format, ...))
end

-- The LNet header.

local function match_bits(reader)
    reader:note("match=0x%s", (reader:number("match", 8):tohex():gsub("^0+(.)", "%1")))
end

local function place(reader)
    reader:note("portal=%d", reader:number("portal", 4))
    reader:number("offset", 4)
end

-- Each returns the length that is of interest, unless that is the payload's.
local message_tails = {
    [ACK] = function(reader)
        match_bits(reader)
        return reader:number("ack_length", 4)
    end,
    [PUT] = function(reader)
        match_bits(reader)
        reader:number("header_data", 8)
        place(reader)
    end,
    [GET] = function(reader)
        match_bits(reader)
        place(reader)
        return reader:number("sink_length", 4)
    end,
    [REPLY] = function() end,
}

local function lnet_header_size(reader)
    return 2 * reader.nid_size + LNET_TAIL_SIZE
end

local function lnet_header(reader)
    local finish = reader.at + lnet_header_size(reader)
    reader:enter(lnet, message_fields, lnet_header_size(reader))
    reader:nid("dst", reader.nid_size)
    reader:nid("src", reader.nid_size)
    reader:number("dst_pid", 4)
    reader:number("src_pid", 4)
    local kind, length = reader:number("type", 4), reader:number("payload_length", 4)
    require_that(message_types[kind], "an unknown LNet message type")
    reader:note("%s", message_types[kind])
    reader:bytes("handle", 16)
    reader:note("length=%d", message_tails[kind](reader) or length)
    require_that(length <= LNET_MTU, "a payload of more than 1 MiB")
    require_that(length == 0 or kind == PUT or kind == REPLY, "an ACK or a GET with a payload")
    reader.at = finish
    return length, kind
end

-- For a frame that goes on after its LNet header. Returns the message's type.
local function inner_header(reader)
    local tree, fields = reader.tree, reader.fields
    local _, kind = lnet_header(reader)
    reader.tree, reader.fields = tree, fields
    return kind
end

local function header_and_payload(reader, room, fault)
    local length = lnet_header(reader)
    require_that(length <= room, fault)
    local kept = math.min(length, reader.tvb:len() - reader.at)
    if kept > 0 then
        reader:bytes("payload", kept)
    end
end

-- The bodies of EFA's frames. `rest` is how many bytes follow a body's fixed part.

local function status(reader)
    local number = reader:number("status", 2)
    reader:note("status=%d (%s)", number, statuses[number] or "unknown")
end

local function cookie(reader)
    reader:note("cookie=0x%s", (reader:number("cookie", 8):tohex():gsub("^0+(.)", "%1")))
end

local function descriptor(reader)
    reader:number("read_key", 4)
    reader:number("read_address", 8)
    reader:number("read_length", 4)
end

local function data_qps(reader, rest)
    reader:number("conn_id", 4)
    local count = reader:number("qp_count", 4)
    require_that(count * QP_SIZE <= rest, "fewer queue pairs than it announces")
    for _ = 1, count do
        reader:number("qp", 2)
        reader:number("qkey", 4)
    end
end

local function probe(reader)
    reader:number("lnd_version", 2)
    reader:bytes("gid", 16)
    reader:number("epoch", 8)
    reader:number("manager_qp", 2)
    reader:number("manager_qkey", 4)
    reader:number("capabilities", 8)
end

local function probe_response(reader, rest)
    reader:number("lnd_version", 2)
    status(reader)
    reader:number("epoch", 8)
    reader:number("capabilities", 8)
    if rest >= 2 then
        reader:number("lowest_version", 1)
        reader:number("highest_version", 1)
    else -- kefalnd 1.0 sends no range.
        require_that(reader.nid_size == SMALL_NID_SIZE, "too short for its type")
        reader.tree:add(reader.fields.lowest_version, VERSION_SMALL):set_generated()
        reader.tree:add(reader.fields.highest_version, VERSION_SMALL):set_generated()
    end
end

local function request(reader, rest)
    probe(reader)
    reader:number("reserved", 8)
    reader:number("requests", 8)
    data_qps(reader, rest)
end

local function request_ack(reader, rest)
    reader:number("lnd_version", 2)
    reader:number("epoch", 8)
    reader:number("capabilities", 8)
    reader:number("reserved", 8)
    status(reader)
    data_qps(reader, rest)
end

local function immediate(reader, rest)
    header_and_payload(reader, rest, "less payload than its LNet header announces")
end

local function completion(reader)
    cookie(reader)
    status(reader)
end

local function get_request(reader)
    inner_header(reader)
    cookie(reader)
end

local function put_request(reader)
    get_request(reader)
    descriptor(reader)
end

local function get_ack(reader)
    cookie(reader)
    reader:number("source_cookie", 8)
    descriptor(reader)
end

local bodies = {
    CONN_PROBE = { size = 40, read = probe },
    CONN_PROBE_RESP = { size = 20, read = probe_response },
    CONN_REQ = { size = 64, read = request },
    CONN_REQ_ACK = { size = 36, read = request_ack },
    IMMEDIATE = { size = 0, has_header = true, read = immediate },
    NACK = { size = 10, read = completion },
    PUTR_REQ = { size = 24, has_header = true, read = put_request },
    PUTR_DONE = { size = 10, read = completion },
    GETR_REQ = { size = 8, has_header = true, read = get_request },
    GETR_ACK = { size = 32, read = get_ack },
    GETR_DONE = { size = 10, read = completion },
}

-- The first eight bytes, which no version changes. The checks are the daemon's, in its order.
local function frame_start(reader, length)
    require_that(length >= 8, "too short for a header")
    require_that(reader:number("magic", 4) == MAGIC, "a wrong magic number")
    local version, name = reader:number("version", 1), frame_types[reader:number("type", 1)]
    local stated = reader:number("length", 2)
    require_that(version == VERSION or version == VERSION_SMALL, "an unknown protocol version")
    require_that(name, "an unknown message type")
    reader:note("%s", name)
    require_that(stated <= length, "shorter than its length field says")
    require_that(stated <= FRAME_MAX, "longer than 8900 bytes")
    return bodies[name], stated, version == VERSION and NID_SIZE or SMALL_NID_SIZE
end

local function efa_frame(reader)
    local length = reader.tvb:reported_len() - reader.at
    reader:enter(efalnd, frame_fields, length)
    local body, stated, nid_size = frame_start(reader, length)
    reader.nid_size = nid_size
    local rest = stated - (21 + 2 * nid_size) - body.size -
        (body.has_header and lnet_header_size(reader) or 0)
    require_that(rest >= 0, "too short for its type")
    local source = reader:nid("src", nid_size)
    reader:nid("dst", nid_size)
    reader:number("dst_epoch", 8)
    reader:number("dst_conn_id", 4)
    reader:number("credits", 1)
    require_that(source ~= ANY_NID, "a wildcard for its source NID")
    body.read(reader, rest)
end

-- o2ib's frames, and the private data of its rejects. Each body is given its frame's length.

local O2IB_MAGIC, O2IB_VERSION, O2IB_FRAME_MAX = 0x0be91b91, 0x12, 4096
local O2IB_HEADER_SIZE, O2IB_IMMEDIATE_SIZE, O2IB_REJECT_SIZE = 48, 120, 24
local O2IB_FRAGMENT_SIZE, O2IB_FRAGMENTS_MAX, O2IB_CONNREQ = 12, 257, 0xc0

local function o2ib_parameters(reader)
    reader:note("depth=%d", reader:host_number("queue_depth", 2))
    reader:host_number("max_fragments", 2)
    reader:host_number("message_size", 4)
end

local function o2ib_descriptor(reader, length)
    reader:host_number("key", 4)
    local count = reader:host_number("fragments", 4)
    require_that(count > 0 and count <= O2IB_FRAGMENTS_MAX,
        "a descriptor with no fragment, or with more than 257")
    require_that(reader.at - reader.frame_at + count * O2IB_FRAGMENT_SIZE <= length,
        "it ends inside its descriptor")
    for _ = 1, count do
        reader:host_number("fragment_length", 4)
        reader:host_number("fragment_address", 8)
    end
end

local function o2ib_immediate(reader, length)
    header_and_payload(reader, length - O2IB_IMMEDIATE_SIZE, "an IMMEDIATE is shorter than its payload")
end

local function o2ib_put_request(reader)
    local kind = inner_header(reader)
    require_that(kind == PUT or kind == REPLY, "a PUT_REQ holds neither a PUT nor a REPLY")
    cookie(reader)
end

local function o2ib_put_ack(reader, length)
    cookie(reader)
    reader:number("sink_cookie", 8)
    o2ib_descriptor(reader, length)
end

local function o2ib_get_request(reader, length)
    require_that(inner_header(reader) == GET, "a GET_REQ holds no GET")
    cookie(reader)
    o2ib_descriptor(reader, length)
end

local function o2ib_completion(reader)
    cookie(reader)
    local number = reader:host_number("status", 4)
    reader:note("status=%d", number < 2 ^ 31 and number or number - 2 ^ 32)
end

-- `size` is the least length of the frame.
local o2ib_bodies = {
    [0xc0] = { name = "CONNREQ", size = 56, read = o2ib_parameters },
    [0xc1] = { name = "CONNACK", size = 56, read = o2ib_parameters },
    [0xd0] = { name = "NOOP", size = O2IB_HEADER_SIZE, read = function() end },
    [0xd1] = { name = "IMMEDIATE", size = O2IB_IMMEDIATE_SIZE, read = o2ib_immediate },
    [0xd2] = { name = "PUT_REQ", size = 128, read = o2ib_put_request },
    [0xd3] = { name = "PUT_NAK", size = 60, read = o2ib_completion },
    [0xd4] = { name = "PUT_ACK", size = 84, read = o2ib_put_ack },
    [0xd5] = { name = "PUT_DONE", size = 60, read = o2ib_completion },
    [0xd6] = { name = "GET_REQ", size = 148, read = o2ib_get_request },
    [0xd7] = { name = "GET_DONE", size = 60, read = o2ib_completion },
}
local o2ib_types = {}
for number, body in pairs(o2ib_bodies) do
    o2ib_types[number] = body.name
end
local o2ib_reasons = {
    "race", "no resources", "fatal", "incompatible", "stale", "fragments", "queue depth",
    "bad service", "early",
}

local o2ib_fields = declare(o2iblnd, "o2iblnd.", {
    { "uint32", "magic", "Magic", base.HEX },
    { "uint16", "version", "Version", base.HEX },
    { "uint8", "type", "Type", base.HEX, o2ib_types },
    { "uint8", "credits", "Credits returned" },
    { "uint32", "length", "Length" },
    { "uint32", "checksum", "Checksum", base.HEX },
    { "string", "src", "Source NID" },
    { "uint64", "epoch", "Incarnation" },
    { "string", "dst", "Destination NID" },
    { "uint64", "dst_epoch", "Destination incarnation" },
    { "uint8", "reason", "Reason for the reject", base.DEC, o2ib_reasons },
    { "uint16", "queue_depth", "Queue depth" },
    { "uint16", "max_fragments", "Most fragments" },
    { "uint32", "message_size", "Largest message" },
    { "uint64", "cookie", "Cookie", base.HEX },
    { "uint64", "sink_cookie", "Sink cookie", base.HEX },
    { "int32", "status", "Status (bytes, or a negative errno)" },
    { "uint32", "key", "Key to WRITE with", base.HEX },
    { "uint32", "fragments", "Fragments" },
    { "uint32", "fragment_length", "Fragment's length" },
    { "uint64", "fragment_address", "Fragment's address", base.HEX },
})

local function o2ib_reject(reader)
    local reason = reader:number("reason", 1)
    reader:note("REJECT reason=%d (%s)", reason, o2ib_reasons[reason] or "unknown")
    reader:take(1)
    reader:host_number("epoch", 8)
    o2ib_parameters(reader)
end

-- The checks are the daemon's, in its order.
local function o2ib_frame(reader)
    local arrived = reader.tvb:reported_len() - reader.at
    local too_short = "it is shorter than a frame's header"
    reader:enter(o2iblnd, o2ib_fields, arrived)
    require_that(arrived >= O2IB_HEADER_SIZE or arrived == O2IB_REJECT_SIZE, too_short)
    reader.frame_at = reader.at
    local start = reader:take(8)
    reader.at, reader.big_endian = reader.frame_at, start(0, 4):uint() == O2IB_MAGIC
    local has_magic = reader:host_number("magic", 4) == O2IB_MAGIC
    local version = reader:host_number("version", 2)
    if arrived == O2IB_REJECT_SIZE then
        require_that(has_magic and start(6, 1):uint() < O2IB_CONNREQ, too_short)
        return o2ib_reject(reader)
    end
    require_that(has_magic, "its magic is not o2iblnd's")
    require_that(version == O2IB_VERSION, "its version is not 0x12")
    local body, credits = o2ib_bodies[reader:number("type", 1)], reader:number("credits", 1)
    local length = reader:host_number("length", 4)
    reader:host_number("checksum", 4)
    reader:nid("src", SMALL_NID_SIZE, reader.big_endian)
    reader:host_number("epoch", 8)
    reader:nid("dst", SMALL_NID_SIZE, reader.big_endian)
    reader:host_number("dst_epoch", 8)
    require_that(length <= math.min(arrived, O2IB_FRAME_MAX), "its length is more than has arrived")
    require_that(body, "an unknown type")
    reader:note("%s credits=%d", body.name, credits)
    require_that(length >= body.size, "it is too short for its type")
    reader.nid_size = SMALL_NID_SIZE
    body.read(reader, length)
end

-- The pseudo-header.

local kinds = {
    [KIND_EFA] = { title = "EFALND", read = efa_frame, malformed = malformed },
    [KIND_HEADER] = { title = "LNet", read = lnet_header, malformed = malformed },
    [KIND_O2IB] = { title = "O2IBLND", read = o2ib_frame, malformed = o2ib_malformed },
}

local function is_known(tvb)
    return tvb:len() >= PSEUDO_HEADER_SIZE and tvb(0, 4):raw() == TRACE_MAGIC and
        tvb(4, 1):uint() == TRACE_VERSION and tvb(5, 1):uint() >= PSEUDO_HEADER_SIZE
end

local function record(reader, columns)
    reader:enter(trace, trace_fields, reader.tvb(5, 1):uint())
    reader:take(4)
    reader:number("version", 1)
    local size = reader:take(1):uint()
    local kind, direction = kinds[reader:number("kind", 1)], reader:number("direction", 1)
    reader:number("worker", 2)
    reader:take(2)
    if reader:number("lost", 4) > 0 then
        reader.tree:add_proto_expert_info(gap)
    end
    local near, far = reader:nid("local", 20), reader:nid("peer", 20)
    columns.src = direction == INCOMING and far or near
    columns.dst = direction == INCOMING and near or far
    columns.protocol = kind and kind.title or "LNet"
    reader:take(size - PSEUDO_HEADER_SIZE)
    if kind then
        reader.malformed = kind.malformed
        kind.read(reader)
    end
end

function trace.dissector(tvb, pinfo, root)
    if not is_known(tvb) then
        root:add(trace, tvb()):add_proto_expert_info(unreadable)
        return
    end
    local reader = setmetatable({ tvb = tvb, at = 0, root = root, notes = {}, nid_size = NID_SIZE },
        Reader)
    local whole, thrown = pcall(record, reader, pinfo.cols)
    if not whole and type(thrown) ~= "table" then
        error(thrown)
    elseif not whole and thrown.fault then
        reader.tree:add_proto_expert_info(reader.malformed, thrown.fault)
        reader:note("[Malformed: %s]", thrown.fault)
    elseif not whole then
        reader:note("[cut short by the capture]")
    end
    pinfo.cols.info = table.concat(reader.notes, " ")
end

DissectorTable.get("wtap_encap"):add((wtap_encaps or wtap).USER0, trace)
