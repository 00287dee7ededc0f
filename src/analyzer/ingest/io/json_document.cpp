#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "analyzer/ingest/io/document.h"
#include "analyzer/ingest/io/limits.h"

namespace whyhang {
namespace {

// The member functions are those of nlohmann's SAX interface.
class JsonBuilder {
 public:
  JsonBuilder(Document& document, std::size_t bytes) : document_(document), bytes_(bytes) {}

  bool null() { return push({}); }
  bool boolean(bool truth) { return push(Value::of(truth ? 1 : 0)); }
  bool number_integer(std::int64_t number) { return push(Value::of(number)); }
  bool number_unsigned(std::uint64_t number) { return push(Value::of(static_cast<std::int64_t>(number))); }
  // jq and JavaScript write large integers back as reals.
  bool number_float(double number, const std::string&) {
    constexpr double kLargestInteger = 9e18;
    const bool is_whole = std::abs(number) < kLargestInteger && number == std::trunc(number);
    return is_whole ? number_integer(static_cast<std::int64_t>(number)) : null();
  }
  bool binary(const nlohmann::json::binary_t&) { return null(); }
  bool string(const std::string& text) { return push(document_.add_text(text)); }
  bool key(const std::string& text) { return string(text); }
  bool start_object(std::size_t) { return open(); }
  bool start_array(std::size_t) { return open(); }
  bool end_object() { return close(Value::Type::dict); }
  bool end_array() { return close(Value::Type::list); }
  bool parse_error(std::size_t position, const std::string&, const nlohmann::json::exception&) const {
    throw InputError(
        position > bytes_
            ? fmt::format("is truncated after {} bytes; copy it again, unless the rank died while writing", bytes_)
            : fmt::format("is not valid JSON near byte {}; copy it again", position));
  }

  Value result() const { return stack_.back(); }

 private:
  bool push(Value value) {
    stack_.push_back(value);
    Document::check_count(stack_.size());
    return true;
  }
  bool open() {
    if (starts_.size() == kDeepestValue)
      throw InputError(fmt::format("nests deeper than {} levels, which no dump does; leave it out", kDeepestValue));
    starts_.push_back(stack_.size());
    return true;
  }
  bool close(Value::Type type) {
    const Value container = document_.add_container(type);
    document_.append(container, std::span(stack_).subspan(starts_.back()));
    stack_.resize(starts_.back());
    starts_.pop_back();
    return push(container);
  }

  Document& document_;
  std::size_t bytes_;
  std::vector<Value> stack_;
  std::vector<std::size_t> starts_;
};

}  // namespace

Value Document::parse_json(std::string_view text) {
  clear();
  JsonBuilder builder(*this, text.size());
  nlohmann::json::sax_parse(text.data(), text.data() + text.size(), &builder, nlohmann::json::input_format_t::json,
                            /*strict=*/false);
  return builder.result();
}

}  // namespace whyhang
