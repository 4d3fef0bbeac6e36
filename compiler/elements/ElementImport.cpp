#include "compiler/elements/ElementImport.h"

#include "compiler/conversion/to_ordered/Pinning.h"
#include "dialects/mc2/AttributeNames.h"
#include "dialects/mc2/ScalarOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/PostOrderIterator.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Analysis/CFG.h"
#include "llvm/Demangle/Demangle.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Operator.h"
#include "llvm/Passes/PassBuilder.h"

using namespace mlir;

namespace mc2 {

/// Before the name of a function that LLVM must no longer know.
static constexpr StringLiteral hiddenPrefix = "mc2.hidden.";

/// The op for a function of the C library or of mc2/element.h, or an intrinsic.
static std::string findOp(StringRef name) {
  name.consume_front(hiddenPrefix);
  if (name.starts_with("mc2_") && symbolizeRoutine(name.drop_front(4)))
    return name.str();
  if (name.consume_front("llvm."))
    name = name.split('.').first;
  else if (!name.consume_back("f"))
    return name == "abs" ? "math.absi" : "";
  if (llvm::is_contained({"exp",   "exp2",  "expm1", "log",   "log2",
                          "log10", "log1p", "sin",   "cos",   "tan",
                          "tanh",  "erf",   "sqrt",  "fma",   "copysign",
                          "floor", "ceil",  "trunc", "round", "roundeven"},
                         name))
    return "math." + name.str();
  return llvm::StringSwitch<const char *>(name)
      .Case("pow", "math.powf")
      .Case("fabs", "math.absf")
      .Case("abs", "math.absi")
      .Cases({"rint", "nearbyint"}, "math.roundeven")
      .Cases({"fmax", "maxnum", "maximumnum"}, "arith.maxnumf")
      .Cases({"fmin", "minnum", "minimumnum"}, "arith.minnumf")
      .Case("maximum", "arith.maximumf")
      .Case("minimum", "arith.minimumf")
      .Case("smax", "arith.maxsi")
      .Case("smin", "arith.minsi")
      .Case("umax", "arith.maxui")
      .Case("umin", "arith.minui")
      .Default("");
}

void simplifyElementModule(llvm::Module &module) {
  for (llvm::Function &function : module) {
    if (!function.isDeclaration()) {
      function.removeFnAttr(llvm::Attribute::OptimizeNone);
      function.removeFnAttr(llvm::Attribute::NoInline);
      function.addFnAttr(llvm::Attribute::AlwaysInline);
    } else if (function.getReturnType()->isFloatingPointTy()) {
      // Under its own name, a call with constants would be folded with libm.
      function.setName(hiddenPrefix + function.getName().str());
      function.setAttributes({});
    }
  }
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder;
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(
      passes,
      "always-inline,function(lower-expect,sroa,instsimplify,simplifycfg,"
      "loop(loop-rotate,loop-unroll-full),sroa,instsimplify,simplifycfg,"
      "lower-switch,dce)"));
  passes.run(module, modules);
}

static Type importType(MLIRContext *context, llvm::Type *type) {
  if (type->isFloatTy())
    return Float32Type::get(context);
  Type integer = type->isIntegerTy()
                     ? IntegerType::get(context, type->getIntegerBitWidth())
                     : nullptr;
  return integer && isElementType(integer) ? integer : nullptr;
}

Type importType(MLIRContext *context, const llvm::Function &source,
                std::optional<unsigned> argument) {
  return importType(context, argument ? source.getArg(*argument)->getType()
                                      : source.getReturnType());
}

/// Why a kernel cannot do what `instruction` does, if its kind and types tell.
static std::string findObstacle(MLIRContext *context,
                                llvm::Instruction &instruction) {
  auto *call = dyn_cast<llvm::CallInst>(&instruction);
  if (isa<llvm::LoadInst, llvm::StoreInst, llvm::AllocaInst,
          llvm::GetElementPtrInst>(instruction) ||
      instruction.isAtomic()) {
    std::string name = "memory";
    for (llvm::Value *operand : instruction.operands())
      if (auto *global =
              dyn_cast<llvm::GlobalVariable>(operand->stripInBoundsOffsets()))
        name = "the variable '" + llvm::demangle(global->getName()) + "'";
    return "uses " + name + ", but must depend on its arguments alone";
  }
  if (call && !call->getCalledFunction())
    return call->isInlineAsm() ? "has inline assembly"
                               : "calls through a pointer";
  if (isa<llvm::FPMathOperator>(instruction) &&
      instruction.getFastMathFlags().any())
    return "allows fast math, which would let the CPU choose the bits";
  SmallVector<llvm::Type *> types{instruction.getType()};
  for (llvm::Value *operand : call ? call->args() : instruction.operands())
    types.push_back(operand->getType());
  if (llvm::any_of(types, [](llvm::Type *type) { return type->isDoubleTy(); }))
    return "computes in double, but kernels compute in float; write 0.5f and "
           "expf";
  if (call && findOp(call->getCalledFunction()->getName()).empty() &&
      call->getIntrinsicID() != llvm::Intrinsic::is_fpclass) {
    StringRef name = call->getCalledFunction()->getName();
    name.consume_front(hiddenPrefix);
    if (name.starts_with("llvm.fmuladd"))
      return "lets a multiply and an add fuse as the CPU likes; write fmaf";
    if (!call->getCalledFunction()->isDeclaration())
      return "calls '" + llvm::demangle(name) + "' recursively";
    return "calls '" + llvm::demangle(name) +
           "', which has no pinned form; mc2/element.h lists those that have "
           "one";
  }
  for (llvm::Type *type : types)
    if (!type->isVoidTy() && !type->isLabelTy() && !importType(context, type))
      return "uses a type other than float and the integers of up to 64 bits";
  return "";
}

namespace {

class Import {
public:
  Import(llvm::Function &source, func::FuncOp function)
      : source(source), function(function), b(function), pinner(b, hasFailed),
        order(&source) {}

  LogicalResult run();

private:
  Location locate(const llvm::Instruction &instruction);
  Value valueOf(llvm::Value *value);
  Value pin(Operation *unpinned);
  Value create(StringRef name, ValueRange operands, Type type);
  Value importCall(llvm::CallInst &call, Values operands, Type type);
  /// `isActive` says whether a block that has become straight code is meant.
  void importInstructions(llvm::BasicBlock &block, Value isActive);
  void importStraight();
  void importWithBranches();

  llvm::Function &source;
  func::FuncOp function;
  TensorBuilder b;
  bool hasFailed = false;
  Pinner pinner;
  llvm::ReversePostOrderTraversal<llvm::Function *> order;
  DenseMap<llvm::Value *, Value> values;
};

} // namespace

Location Import::locate(const llvm::Instruction &instruction) {
  // The author's own line, not that of a system header which it calls.
  const llvm::DILocation *place = instruction.getDebugLoc();
  while (place && place->getInlinedAt() &&
         place->getFilename().contains("/usr/"))
    place = place->getInlinedAt();
  if (place && place->getLine() != 0)
    return FileLineColLoc::get(b.getContext(), place->getFilename(),
                               place->getLine(), place->getColumn());
  if (const llvm::DISubprogram *whole = source.getSubprogram())
    return FileLineColLoc::get(b.getContext(), whole->getFilename(),
                               whole->getLine(), 1);
  return function.getLoc();
}

Value Import::valueOf(llvm::Value *value) {
  if (Value known = values.lookup(value))
    return known;
  Type type = importType(b.getContext(), value->getType());
  // What is undefined gets the same value everywhere.
  TypedAttr constant = b.getZeroAttr(type);
  if (auto *real = dyn_cast<llvm::ConstantFP>(value))
    constant = b.getFloatAttr(type, real->getValueAPF());
  if (auto *whole = dyn_cast<llvm::ConstantInt>(value))
    constant = b.getIntegerAttr(type, whole->getValue());
  return arith::ConstantOp::create(b, constant);
}

Value Import::pin(Operation *unpinned) {
  Value pinned = pinner.apply(unpinned, unpinned->getOperands());
  unpinned->erase();
  return pinned;
}

Value Import::create(StringRef name, ValueRange operands, Type type) {
  return pin(
      b.OpBuilder::create(b.getLoc(), b.getStringAttr(name), operands, type));
}

Value Import::importCall(llvm::CallInst &call, Values operands, Type type) {
  if (call.getIntrinsicID() == llvm::Intrinsic::is_fpclass) {
    uint64_t classes =
        cast<llvm::ConstantInt>(call.getArgOperand(1))->getZExtValue();
    for (auto [known, name] : {std::pair{llvm::fcNan, "math.isnan"},
                               {llvm::fcInf, "math.isinf"},
                               {llvm::fcFinite, "math.isfinite"}})
      if (classes == known)
        return create(name, operands.front(), type);
    return nullptr;
  }
  std::string name = findOp(call.getCalledFunction()->getName());
  if (StringRef rest = name; rest.consume_front("mc2_"))
    return b.routine(symbolizeRoutine(rest).value_or(Routine::Exp), operands);
  if (name == "math.absi")
    operands.resize(1);
  return create(name, operands, type);
}

void Import::importInstructions(llvm::BasicBlock &block, Value isActive) {
  for (llvm::Instruction &instruction :
       llvm::make_range(block.getFirstNonPHIIt(), block.back().getIterator())) {
    b.setLoc(locate(instruction));
    Type type = importType(b.getContext(), instruction.getType());
    auto *call = dyn_cast<llvm::CallInst>(&instruction);
    Values operands = llvm::map_to_vector(
        call ? call->args() : instruction.operands(),
        [&](llvm::Value *operand) { return valueOf(operand); });
    if (instruction.isIntDivRem() && isActive)
      operands[1] = arith::SelectOp::create(
          b, isActive, operands[1],
          arith::ConstantOp::create(b, b.getOneAttr(type)));
    StringRef opcode = instruction.getOpcodeName();
    Value &result = values[&instruction];
    if (call) {
      result = importCall(*call, operands, type);
    } else if (auto *compare = dyn_cast<llvm::CmpInst>(&instruction)) {
      StringRef predicate =
          llvm::CmpInst::getPredicateName(compare->getPredicate());
      if (auto real = arith::symbolizeCmpFPredicate(predicate);
          real && compare->isFPPredicate())
        result = arith::CmpFOp::create(b, *real, operands[0], operands[1]);
      else if (auto whole = arith::symbolizeCmpIPredicate(predicate))
        result = arith::CmpIOp::create(b, *whole, operands[0], operands[1]);
    } else if (opcode == "freeze") {
      result = operands.front();
    } else if (StringRef name = llvm::StringSwitch<StringRef>(opcode)
                                    .Case("fadd", "addf")
                                    .Case("fsub", "subf")
                                    .Case("fmul", "mulf")
                                    .Case("fdiv", "divf")
                                    .Case("fneg", "negf")
                                    .Case("add", "addi")
                                    .Case("sub", "subi")
                                    .Case("mul", "muli")
                                    .Case("sdiv", "divsi")
                                    .Case("udiv", "divui")
                                    .Case("srem", "remsi")
                                    .Case("urem", "remui")
                                    .Case("and", "andi")
                                    .Case("or", "ori")
                                    .Case("xor", "xori")
                                    .Case("shl", "shli")
                                    .Case("ashr", "shrsi")
                                    .Case("lshr", "shrui")
                                    .Case("sext", "extsi")
                                    .Case("zext", "extui")
                                    .Case("trunc", "trunci")
                                    .Cases({"sitofp", "uitofp", "fptosi",
                                            "fptoui", "bitcast", "select"},
                                           opcode)
                                    .Default("");
               !name.empty()) {
      result = create(("arith." + name).str(), operands, type);
    }
    if (result)
      continue;
    if (!std::exchange(hasFailed, true))
      b.emitError() << "this element function needs '"
                    << (call ? call->getCalledFunction()->getName() : opcode)
                    << "', which has no pinned form";
    result = arith::ConstantOp::create(b, b.getZeroAttr(type));
  }
}

void Import::importStraight() {
  DenseMap<std::pair<llvm::BasicBlock *, llvm::BasicBlock *>, Value> isTaken;
  Value always = arith::ConstantOp::create(b, b.getBoolAttr(true)), result;
  auto choose = [&](Value condition, Value value, Value otherwise) {
    return otherwise
               ? b.createOrFold<arith::SelectOp>(condition, value, otherwise)
               : value;
  };
  for (llvm::BasicBlock *block : order) {
    Value isActive = block->isEntryBlock() ? always : nullptr;
    for (llvm::BasicBlock *from : llvm::predecessors(block)) {
      Value edge = isTaken.lookup({from, block});
      isActive = isActive ? b.createOrFold<arith::OrIOp>(isActive, edge) : edge;
      for (llvm::PHINode &phi : block->phis()) {
        Value incoming = valueOf(phi.getIncomingValueForBlock(from));
        Value chosen = choose(edge, incoming, values.lookup(&phi));
        values[&phi] = chosen;
      }
    }
    importInstructions(*block, block->isEntryBlock() ? nullptr : isActive);
    if (auto *exit = dyn_cast<llvm::ReturnInst>(&block->back()))
      result = choose(isActive, valueOf(exit->getReturnValue()), result);
    auto *branch = dyn_cast<llvm::BranchInst>(&block->back());
    if (!branch)
      continue;
    Value condition =
        branch->isConditional() ? valueOf(branch->getCondition()) : always;
    isTaken[{block, branch->getSuccessor(0)}] = b.both(isActive, condition);
    if (branch->isConditional())
      isTaken[{block, branch->getSuccessor(1)}] =
          b.both(isActive, arith::XOrIOp::create(b, condition, always));
  }
  func::ReturnOp::create(
      b, result ? result
                : valueOf(llvm::PoisonValue::get(source.getReturnType())));
}

void Import::importWithBranches() {
  DenseMap<llvm::BasicBlock *, Block *> blocks;
  for (llvm::BasicBlock *block : order) {
    Block *own = blocks[block] =
        block->isEntryBlock() ? &function.front() : function.addBlock();
    for (llvm::PHINode &phi : block->phis())
      values[&phi] = own->addArgument(importType(b.getContext(), phi.getType()),
                                      function.getLoc());
  }
  for (llvm::BasicBlock *block : order) {
    b.setInsertionPointToEnd(blocks[block]);
    importInstructions(*block, nullptr);
    auto *branch = dyn_cast<llvm::BranchInst>(&block->back());
    if (!branch) {
      func::ReturnOp::create(
          b, valueOf(isa<llvm::ReturnInst>(block->back())
                         ? block->back().getOperand(0)
                         : llvm::PoisonValue::get(source.getReturnType())));
      continue;
    }
    auto argumentsOf = [&](unsigned successor) {
      Values arguments;
      for (llvm::PHINode &phi : branch->getSuccessor(successor)->phis())
        arguments.push_back(valueOf(phi.getIncomingValueForBlock(block)));
      return arguments;
    };
    Values first = argumentsOf(0);
    if (!branch->isConditional()) {
      cf::BranchOp::create(b, blocks[branch->getSuccessor(0)], first);
      continue;
    }
    Values second = argumentsOf(1);
    cf::CondBranchOp::create(b, valueOf(branch->getCondition()),
                             blocks[branch->getSuccessor(0)], first,
                             blocks[branch->getSuccessor(1)], second);
  }
}

LogicalResult Import::run() {
  for (llvm::BasicBlock *block : order)
    for (llvm::Instruction &instruction : *block)
      if (std::string obstacle = findObstacle(b.getContext(), instruction);
          !obstacle.empty())
        return emitError(locate(instruction))
               << "this element function " << obstacle;

  b.setInsertionPointToStart(function.addEntryBlock());
  for (auto [argument, value] :
       llvm::zip_equal(source.args(), function.getArguments()))
    values[&argument] = value;
  SmallVector<std::pair<const llvm::BasicBlock *, const llvm::BasicBlock *>>
      backEdges;
  llvm::FindFunctionBackedges(source, backEdges);
  if (backEdges.empty()) {
    importStraight();
  } else {
    emitWarning(locate(backEdges.front().first->back()))
        << "'" << llvm::demangle(source.getName())
        << "' stays scalar, and so is slow: this loop does not run a small, "
           "fixed number of times";
    function->setAttr(attr::scalar, b.getUnitAttr());
    importWithBranches();
  }
  return failure(hasFailed);
}

LogicalResult importBody(llvm::Function &source, func::FuncOp function) {
  function.getContext()
      ->loadDialect<MC2Dialect, arith::ArithDialect, cf::ControlFlowDialect,
                    math::MathDialect>();
  return Import(source, function).run();
}

} // namespace mc2
