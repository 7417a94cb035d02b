#pragma once

#include <string>

// What saving needs beyond POSIX, on Linux and on macOS.
namespace tapegrad {

/// Whether the names in `folder` stand for open files, as those do to which /dev/fd/N leads.
bool lists_open_files(const std::string& folder);

/// Gives `to` the access control list of `from`, or none if `from` is negative, in place of one
/// that the folder handed down. Failures are ignored.
void copy_access_list(int from, int to);

/// Like `fsync`, but also through the drive's cache where `fsync` stops short of that.
int sync_to_disk(int descriptor);

}  // namespace tapegrad
