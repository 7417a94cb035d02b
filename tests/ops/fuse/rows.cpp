#include "tests/ops/table/op_table.h"

namespace test {

OP_ROWS(fuse) { tested_by({"fuse"}, "FusedFormulas.GiveTheBitsOfTheUnfusedOps"); }

}  // namespace test
