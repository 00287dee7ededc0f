// The names of targets.

#include <algorithm>
#include <cctype>
#include <charconv>

#include "analyzer/barrier/ir/request.h"

namespace whyhang::barrier {
namespace {

constexpr std::array<std::string_view, 7> kTargetNames{"nvidia", "nvidia-pascal", "intel-xe", "intel-xe2",
                                                       "amd",    "cpu",           "unknown"};
constexpr std::uint32_t kVolta = 70;

std::string in_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace

std::string_view name_of(Target target) { return kTargetNames.at(static_cast<std::size_t>(target)); }

std::uint32_t architecture_of(std::string_view target_name) {
  static constexpr std::array<std::pair<std::string_view, std::uint32_t>, 5> kProducts{
      {{"v100", 70}, {"a100", 80}, {"h100", 90}, {"h200", 90}, {"b200", 100}}};
  std::string name = in_lower_case(target_name);
  std::ranges::replace(name, '_', '-');
  for (const auto& [product, architecture] : kProducts) {
    if (name == product) return architecture;
  }
  std::uint32_t architecture = 0;
  if (name.starts_with("sm-") || name.starts_with("compute-"))
    std::from_chars(name.data() + name.find('-') + 1, name.data() + name.size(), architecture);
  return architecture < 10 ? 0 : architecture;
}

std::optional<Target> parse_target(std::string_view spelling) {
  std::string name = in_lower_case(spelling);
  std::ranges::replace(name, '_', '-');
  if (const auto* const known = std::ranges::find(kTargetNames, name); known != kTargetNames.end()) {
    return static_cast<Target>(known - kTargetNames.begin());
  }
  if (const std::uint32_t architecture = architecture_of(name))
    return architecture < kVolta ? Target::nvidia_pascal : Target::nvidia;
  if (name == "cuda") return Target::nvidia;
  if (is_among(name, {"intel", "xe", "xpu", "pvc", "intel-pvc", "dg2", "acm", "mtl"})) return Target::intel_xe;
  if (is_among(name, {"xe2", "xe3", "bmg", "intel-bmg", "lnl", "ptl"})) return Target::intel_xe2;
  if (name.starts_with("gfx") || name == "rocm") return Target::amd;
  return std::nullopt;
}

Target target_of_device(std::string_view device_name) {
  std::string name = in_lower_case(device_name);
  for (const std::string_view mark : {"(r)", "(tm)"}) {
    for (std::size_t at = 0; (at = name.find(mark)) != std::string::npos;) name.erase(at, mark.size());
  }
  const auto has = [&](std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts, [&](std::string_view part) { return name.find(part) != std::string::npos; });
  };
  if (has({"cpu", "processor", "xeon", "epyc", "ryzen", "intel core"})) return Target::cpu;
  if (has({"nvidia", "tesla", "geforce"})) return Target::nvidia;
  if (has({"amd", "radeon", "instinct", "gfx"})) return Target::amd;
  if (has({"arc b", "arc pro b", "130v", "140v"})) return Target::intel_xe2;
  if (has({"data center gpu", "arc a", "arc pro a", "iris", "hd graphics"})) return Target::intel_xe;
  return Target::unknown;
}

}  // namespace whyhang::barrier
