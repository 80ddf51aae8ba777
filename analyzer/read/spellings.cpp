#include "analyzer/read/spellings.hpp"

#include <algorithm>
#include <array>
#include <cctype>

namespace doctor {
namespace {

struct KindName {
  std::string_view start;
  OpKind kind;
};

// A name comes before those that it begins with.
constexpr std::array kKinds{
    KindName{"allreducebarrier", OpKind::barrier},
    KindName{"allreduce", OpKind::all_reduce},
    KindName{"sparseallreduce", OpKind::all_reduce},
    KindName{"allgather", OpKind::all_gather},
    KindName{"alltoall", OpKind::all_to_all},
    KindName{"reducescatter", OpKind::reduce_scatter},
    KindName{"reduce", OpKind::reduce},
    KindName{"broadcast", OpKind::broadcast},
    KindName{"gather", OpKind::gather},
    KindName{"scatter", OpKind::scatter},
    KindName{"barrier", OpKind::barrier},
    KindName{"monitoredbarrier", OpKind::monitored_barrier},
    KindName{"send", OpKind::send},
    KindName{"recv", OpKind::recv},
    KindName{"initprocessgroup", OpKind::create_group},
    KindName{"newgroup", OpKind::create_group},
};

struct DtypeName {
  std::string_view name;
  Dtype dtype;
  std::uint8_t size;
};

constexpr std::array kDtypes{
    DtypeName{"Float", Dtype::float32, 4},      DtypeName{"BFloat16", Dtype::bfloat16, 2},
    DtypeName{"Half", Dtype::float16, 2},       DtypeName{"Double", Dtype::float64, 8},
    DtypeName{"Long", Dtype::int64, 8},         DtypeName{"Int", Dtype::int32, 4},
    DtypeName{"Short", Dtype::int16, 2},        DtypeName{"Char", Dtype::int8, 1},
    DtypeName{"Byte", Dtype::uint8, 1},         DtypeName{"Bool", Dtype::boolean, 1},
    DtypeName{"ComplexFloat", Dtype::other, 8}, DtypeName{"ComplexDouble", Dtype::other, 16},
};

}  // namespace

OpKind kind_named(std::string_view name) {
  constexpr std::size_t kLongest = 32;
  std::string letters;
  for (const unsigned char c : name.substr(0, kLongest)) {
    if (c != '_') letters += static_cast<char>(std::tolower(c));
  }
  const auto* found =
      std::ranges::find_if(kKinds, [&](const KindName& known) { return letters.starts_with(known.start); });
  return found != kKinds.end() ? found->kind : OpKind::unknown;
}

void set_dtype(std::string_view name, Operation& op) {
  const auto* found = std::ranges::find(kDtypes, name, &DtypeName::name);
  op.dtype = found != kDtypes.end() ? found->dtype : Dtype::other;
  op.item_size = found != kDtypes.end() ? found->size : 1;
}

}  // namespace doctor
