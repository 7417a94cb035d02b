#pragma once

#include <stdexcept>
#include <string>
#include <system_error>

namespace tapegrad {

/// The base of everything tapegrad throws. The message starts with the name of the op.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An index is out of range, or a subscript is malformed.
class IndexError : public Error {
 public:
  using Error::Error;
};

/// A rank, size or axis does not fit.
class ShapeError : public Error {
 public:
  using Error::Error;
};

/// An op does not take this dtype, or a number does not fit one.
class DTypeError : public Error {
 public:
  using Error::Error;
};

/// Any other bad argument: an undefined tensor, an option out of range, a read-only destination.
class ValueError : public Error {
 public:
  using Error::Error;
};

/// A gradient cannot be computed, or a write would make it wrong.
class AutogradError : public Error {
 public:
  using Error::Error;
};

/// A file is missing, damaged or cannot be written.
class FileError : public Error {
 public:
  using Error::Error;
  FileError(const std::string& message, std::error_code code) : Error(message), code_(code) {}

  /// The `errno` of the system call that failed. False if the fault is in the file's content.
  std::error_code code() const noexcept { return code_; }

 private:
  std::error_code code_;
};

/// An allocation failed, even after the cache was emptied.
class OutOfMemoryError : public Error {
 public:
  using Error::Error;
};

}  // namespace tapegrad
