include "dialects/mc2/NamedOps.td"
include "dialects/mc2/OrderedOps.td"
