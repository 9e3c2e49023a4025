fault_sources = files('commands.c') + fault_request_source
