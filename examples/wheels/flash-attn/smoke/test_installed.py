def test_its_native_code_loads(smoke, binary):
    binary.load()
    smoke.loaded(binary)
