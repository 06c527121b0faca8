import psutil


def is_running(pid):
    """An orphan that was killed stays a zombie where nothing reaps it."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
