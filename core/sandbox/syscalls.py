"""The system calls that sandboxed code may make, compiled into a filter by libseccomp.

Root is exempt from the kernel's limit on processes, so the cap is here: nothing on the list starts a
process or a thread. Nothing on it opens a network socket or holds shared memory either.
"""

import ctypes
import errno
import os
from functools import cache

from misstep.records.errors import RunError

_ALLOWED = """
    read readv pread64 write writev pwrite64 lseek close close_range dup dup2 dup3 fcntl ioctl flock sendfile
    open openat stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 listxattr
    readlink readlinkat getdents64 getcwd chdir fchdir mkdir mkdirat rmdir unlink unlinkat umask utimensat
    rename renameat renameat2 chmod fchmod fchmodat truncate ftruncate fsync fdatasync
    brk mmap munmap mremap mprotect madvise
    pipe pipe2 socketpair getsockname sendto recvfrom
    poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack alarm setitimer getitimer pause restart_syscall
    clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times getrusage
    getpid getppid gettid getuid geteuid getgid getegid getrandom getrlimit setrlimit prlimit64 uname
    execve arch_prctl set_tid_address set_robust_list rseq futex sched_yield exit exit_group
"""
_ALLOW = 0x7FFF0000
_FAIL_WITH = 0x00050000


@cache
def compiled_filter() -> bytes:
    try:
        seccomp = ctypes.CDLL("libseccomp.so.2")
    except OSError as error:
        raise RunError("sandbox", "libseccomp is not installed") from error
    seccomp.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(seccomp.seccomp_init(ctypes.c_uint32(_FAIL_WITH | errno.EPERM)))
    try:
        numbers = [seccomp.seccomp_syscall_resolve_name(name.encode()) for name in _ALLOWED.split()]
        # A call that this architecture lacks has a negative number.
        statuses = [
            seccomp.seccomp_rule_add_array(context, ctypes.c_uint32(_ALLOW), number, 0, None)
            for number in numbers
            if number >= 0
        ]
        with os.fdopen(os.memfd_create("filter"), "rb") as file:
            if any(statuses) or seccomp.seccomp_export_bpf(context, file.fileno()):
                raise RunError("sandbox", "libseccomp could not compile the system call filter")
            file.seek(0)
            return file.read()
    finally:
        seccomp.seccomp_release(context)
