// Rows go to their experts, or back home. They keep their bits, so they can
// stand for elements of any type.
!Words = tensor<?x?xf32>
#define ARGUMENTS                                                              \
  %comm: !mc2.comm, %x: !Words {mc2.batch = 0}, %by_expert: tensor<?xi64>,     \
  %by_source: tensor<?x?xi64>
#define EXCHANGE(kind)                                                         \
  %y = mc2.all_to_all_v kind %x by_expert(%by_expert : tensor<?xi64>)          \
      by_source(%by_source : tensor<?x?xi64>) across(%comm) : !Words -> !Words \
  return %y : !Words

func.func @all_to_all_v_to_experts(ARGUMENTS) -> !Words {
  EXCHANGE(to_experts)
}

func.func @all_to_all_v_from_experts(ARGUMENTS) -> !Words {
  EXCHANGE(from_experts)
}
