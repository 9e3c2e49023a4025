subdir('tcp')
subdir('efa')
