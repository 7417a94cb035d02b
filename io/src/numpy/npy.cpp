#include "io/src/numpy/npy.h"

#include <tapegrad/io.h>

#include <algorithm>

#include "io/src/files/atomic_file.h"
#include "io/src/numpy/npy_header.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

Tensor with_axes_reversed(const Tensor& x) {
  Layout layout = layout_of(x);
  std::reverse(layout.shape.begin(), layout.shape.end());
  std::reverse(layout.strides.begin(), layout.strides.end());
  return kernels::copy_of(alias(x, std::move(layout)));
}

}  // namespace

Tensor read_npy(Source& source) {
  NpyHeader header = read_npy_header(source);
  if (!header.fortran_order) return read_array(source, header.array, "the array");
  std::reverse(header.array.sizes.begin(), header.array.sizes.end());
  return with_axes_reversed(read_array(source, header.array, "the array"));
}

Tensor load_npy(const Path& path) {
  const OpScope scope("load_npy");
  const InputFile file(path);
  FileSource source(file);
  return read_npy(source);
}

void save_npy(const Path& path, const Tensor& x) {
  const OpScope scope("save_npy", {x});
  const std::string header = npy_header_for(x, "the tensor");
  AtomicFile file(path);
  file.write(header);
  file.write(ContiguousBytes(x).bytes());
  file.commit();
}

}  // namespace tapegrad
