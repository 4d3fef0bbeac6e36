include "dialects/mc2/ElementOps.td"
include "dialects/mc2/LayerOps.td"
include "dialects/mc2/NamedOps.td"
include "dialects/mc2/OrderedOps.td"
