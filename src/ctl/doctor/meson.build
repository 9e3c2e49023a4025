doctor_sources = files('commands.c')
doctor_dependencies = []
