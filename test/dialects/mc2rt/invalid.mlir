// RUN: mc2-opt %s --split-input-file --verify-diagnostics

func.func @sum_without_order(%comm: !mc2.comm, %n: index) {
  // expected-error @+1 {{all_reduce needs terms and an order}}
  %s:6 = mc2rt.schedule all_reduce across(%comm) rows(%n -> %n by %n) columns(%n)
      parts f32 result f32
  return
}

// -----

func.func @gather_with_order(%comm: !mc2.comm, %n: index) {
  // expected-error @+1 {{all_gather takes no terms or order}}
  %s:6 = mc2rt.schedule all_gather across(%comm) rows(%n -> %n by %n) columns(%n)
      terms(%n) order #mc2.halving<leaf = 1> parts f32 result f32
  return
}

// -----

func.func @slot(%schedule: !mc2rt.schedule, %n: index) {
  // expected-error @+1 {{region takes ('memref<?xf32>'), but must take a memref of two or three dimensions}}
  mc2rt.send %schedule[%n] to all { ^bb0(%slot: memref<?xf32>): }
  return
}

// -----

func.func @parts(%schedule: !mc2rt.schedule, %n: index) {
  // expected-error @+1 {{region takes ('index'), but must take !mc2.parts}}
  mc2rt.receive %schedule[%n] as all { ^bb0(%parts: index): }
  return
}

// -----

func.func @task(%n: index) {
  // expected-error @+1 {{region takes ('index'), but must take two indices: the task and the thread}}
  mc2rt.parallel %n cost %n { ^bb0(%task: index): }
  return
}

// -----

func.func @effect_outside_attempt(%comm: !mc2.comm, %x: memref<?xf32>, %y: memref<?xf32>) {
  memref.copy %x, %y : memref<?xf32> to memref<?xf32>
  // expected-error @+1 {{must hold all of the kernel, but 'memref.copy' is outside it}}
  mc2rt.attempt %comm {
  }
  return
}

// -----

func.func @nested_attempt(%comm: !mc2.comm, %flag: i1) {
  scf.if %flag {
    // expected-error @+1 {{is in 'scf.if', but must be directly in a function}}
    mc2rt.attempt %comm {
    }
  }
  return
}
