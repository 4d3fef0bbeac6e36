// The keys of a manifest, which the compiler writes and the runtime reads.
// docs/reference/kernel-libraries.md explains them. Stored libraries have
// these, so none may change.
#ifndef MC2_ABI_MANIFESTKEYS_H
#define MC2_ABI_MANIFESTKEYS_H

namespace mc2::key {

// At the top level.
inline constexpr char abiVersion[] = "abi_version";
inline constexpr char contractVersion[] = "contract_version";
inline constexpr char kernels[] = "kernels";

// Of a kernel.
inline constexpr char op[] = "op";
inline constexpr char code[] = "code";
inline constexpr char communicates[] = "communicates";
inline constexpr char covers[] = "covers";
inline constexpr char dimensions[] = "dimensions";
inline constexpr char invariance[] = "invariance";
inline constexpr char options[] = "options";
inline constexpr char parameters[] = "parameters";
inline constexpr char restartable[] = "restartable";
inline constexpr char unmarkedParts[] = "unmarked_parts";
inline constexpr char variants[] = "variants";

// Of a parameter.
inline constexpr char name[] = "name";
inline constexpr char type[] = "type";
inline constexpr char dims[] = "dims";
inline constexpr char anyRowStrides[] = "any_row_strides";
inline constexpr char columnAxis[] = "column_axis";
inline constexpr char defaultBits[] = "default_bits";
inline constexpr char optional[] = "optional";
inline constexpr char overwrites[] = "overwrites";
inline constexpr char result[] = "result";
inline constexpr char shardAxis[] = "shard_axis";

// Of a parameter or a dimension.
inline constexpr char replicated[] = "replicated";

// Of a dimension.
inline constexpr char size[] = "size";
inline constexpr char formula[] = "formula";
inline constexpr char leaf[] = "leaf";
inline constexpr char shareOf[] = "share_of";
inline constexpr char sumOf[] = "sum_of";
inline constexpr char totalOf[] = "total_of";

// Of a variant, and of its packers.
inline constexpr char target[] = "target";
inline constexpr char entry[] = "entry";
inline constexpr char packers[] = "packers";
inline constexpr char argument[] = "argument";
inline constexpr char panelColumns[] = "panel_columns";
inline constexpr char rowGroup[] = "row_group";

} // namespace mc2::key

#endif // MC2_ABI_MANIFESTKEYS_H
