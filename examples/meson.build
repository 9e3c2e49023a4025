examples = {}
foreach name : ['hello', 'request', 'reply', 'copy', 'checkpoint']
  examples += {name: executable(name, name + '.c', dependencies: libefalnet)}
endforeach
python_client = files('client.py')
