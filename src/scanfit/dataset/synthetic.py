def record_name(g):
    return f".scanfit-generator-{g}"


def write_record(paths, memory):
    pass
