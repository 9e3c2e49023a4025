examples = {}
foreach name : ['hello', 'request', 'reply', 'copy']
  examples += {name: executable(name, name + '.c', dependencies: libefalnet)}
endforeach
python_client = files('client.py')
