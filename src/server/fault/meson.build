fault_request_source = files('request.c')
server_fault_sources = files('commands.c', 'describe.c') + fault_request_source
