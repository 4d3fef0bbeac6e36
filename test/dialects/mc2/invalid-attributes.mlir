// RUN: mc2-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{'mc2.name' is 3 : i64, but must be a name in quotes}}
func.func private @f(tensor<2xf32> {mc2.name = 3})

// -----

// expected-error @+1 {{'mc2.shard' is 2 : i64, but must be a dimension of 'tensor<2x2xf32>'}}
func.func private @f(tensor<2x2xf32> {mc2.shard = 2})

// -----

// expected-error @+1 {{'mc2.shard' belongs on a ranked tensor, not on '!mc2.comm'}}
func.func private @f(!mc2.comm {mc2.shard = 0})

// -----

// expected-error @+1 {{'mc2.default' is 0 : i64, but must be a floating-point number}}
func.func private @f(tensor<2xf32> {mc2.default = 0})

// -----

// expected-error @+1 {{'mc2.sharded' is unknown; an argument takes mc2.name, mc2.shard, mc2.replicated, mc2.per_rank, mc2.batch, mc2.sequence and mc2.default}}
func.func private @f(tensor<2xf32> {mc2.sharded = 0})

// -----

// expected-error @+1 {{'mc2.default' is unknown; a result takes mc2.name, mc2.shard, mc2.optional and mc2.overwrites}}
func.func private @f() -> (tensor<2xf32> {mc2.default = 0.0})

// -----

// expected-error @+1 {{'mc2.shard = 0 : i64' is not an attribute of an op}}
func.func private @f() attributes {mc2.shard = 0}
