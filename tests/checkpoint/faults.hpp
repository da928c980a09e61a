#pragma once

// liblonghaul_faults.so makes some of a process's changes to the file system go wrong. Link it and call arm_fault(), or
// put it in LD_PRELOAD and the same text in LONGHAUL_FAULT:
//
//   ACTION [at=N] [path=TEXT] [call=NAME] [rank=R] [count=N] [label=WORD] [; ACTION ...]
//
// It strikes at the Nth call (default 1) of pwrite, fsync, fallocate, ftruncate, mkdir, rename or unlink, or of just
// NAME, on a path that contains TEXT, and only in rank R if given. With a label, it then prints "struck: WORD".
// The actions, which last for `count` such calls (default: all):
//
//   kill   SIGKILL, after a line on standard error that begins with "fault:"
//   full   ENOSPC from pwrite, fsync, fallocate and mkdir
//   quota  EDQUOT from the same
//   inodes ENOSPC from mkdir, and from an open that would create a file
//   unreadable     EIO from read and pread instead, after that line; only through LONGHAUL_FAULT
//   halt   EIO from every call: the disk stays as a kill would leave it, but the process lives
//   signal=NUMBER  that signal to the process, after the same line
//   hold=FILE      creates FILE and keeps the calling thread waiting until it is removed; strikes once
extern "C" {
void arm_fault(const char* fault);  // "" disarms
bool fault_has_struck();
}
