def find(module, name):
    return ()
