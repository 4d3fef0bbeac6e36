#include "dialects/tm_tensor/Ops.h"

#include "dialects/tm_tensor/Dialect.cpp.inc"

#define GET_OP_CLASSES
#include "dialects/tm_tensor/Ops.cpp.inc"

void mc2::tm::TMDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "dialects/tm_tensor/Ops.cpp.inc"
      >();
}
