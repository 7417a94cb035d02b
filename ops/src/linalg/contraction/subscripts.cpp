#include "ops/src/linalg/contraction/subscripts.h"

#include <algorithm>
#include <string>

#include "tensor/src/diagnostics/fail.h"

namespace tapegrad::contraction {
namespace {

constexpr std::string_view kEllipsis = "...";
constexpr std::string_view kArrow = "->";
/// In the order of an implicit output.
constexpr std::string_view kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
size_t place_of_letter(char c) { return static_cast<size_t>(c >= 'a' ? c - 'a' + 26 : c - 'A'); }

/// In quotes, and fit for a message whatever its bytes.
std::string in_quotes(std::string_view text) {
  std::string shown(text);
  std::ranges::replace_if(
      shown, [](char c) { return c < ' ' || c > '~'; }, '?');
  return join("'", shown, "'");
}

/// The subscripts of one operand, or of the output: the characters [first, last).
struct Part {
  size_t first = 0;
  size_t last = 0;
  int64_t letters = 0;
  bool has_ellipsis = false;
};

class Parser {
 public:
  Parser(std::string_view text, const std::vector<Tensor>& operands)
      : text_(text), operands_(operands) {
    label_of_letter_.fill(-1);
    equation_.sizes.fill(1);
  }

  Equation parse() && {
    split();
    if (const size_t count = parts_.size() - size_t{has_arrow_}; count != operands_.size()) {
      fail<ValueError>(in_quotes(text_), " has subscripts for ", count, " operands, but got ",
                       operands_.size(), "; separate those of each with a comma");
    }
    for (size_t i = 0; i < operands_.size(); ++i) {
      ellipsis_rank_ = std::max(ellipsis_rank_, axes_in_ellipsis(i));
    }
    labels_ = ellipsis_rank_;
    equation_.inputs.reserve(operands_.size());
    for (size_t i = 0; i < operands_.size(); ++i) read_input(i);
    has_arrow_ ? read_output(parts_.back()) : infer_output();
    return std::move(equation_);
  }

 private:
  [[noreturn]] void refuse(size_t at, std::string_view what, const char* complaint) const {
    fail<ValueError>(in_quotes(what), " at position ", at, " of ", in_quotes(text_), " ",
                     complaint);
  }

  std::string shown(const Part& part) const {
    return in_quotes(text_.substr(part.first, part.last - part.first));
  }

  void split() {
    parts_.reserve(operands_.size() + 1);
    parts_.emplace_back();
    for (size_t at = 0; at < text_.size();) {
      Part& part = parts_.back();
      const std::string_view rest = text_.substr(at);
      if (is_letter(rest[0]) || rest[0] == ' ') {
        part.letters += int64_t{rest[0] != ' '};
        part.last = ++at;
      } else if (rest.starts_with(kEllipsis)) {
        if (part.has_ellipsis) refuse(at, kEllipsis, "is a second ellipsis; a tensor may have one");
        part.has_ellipsis = true;
        part.last = at += kEllipsis.size();
      } else if (rest[0] == ',' || rest.starts_with(kArrow)) {
        const std::string_view mark = rest[0] == ',' ? "," : kArrow;
        if (has_arrow_) refuse(at, mark, "comes after '->'; there is only one output");
        has_arrow_ = mark == kArrow;
        at += mark.size();
        parts_.push_back({at, at});
      } else {
        refuse(at, rest.substr(0, 1), "is no label; use letters, commas, '...' and '->'");
      }
    }
  }

  int64_t axes_in_ellipsis(size_t operand) const {
    const Part& part = parts_[operand];
    const int64_t rest = operands_[operand].ndim() - part.letters;
    if (rest < 0 || (rest > 0 && !part.has_ellipsis)) {
      fail<ShapeError>("operand ", operand, " has shape ", operands_[operand].shape(), ", but ",
                       shown(part), " names ", part.letters,
                       " axes; give each axis a letter, or let '...' stand for some");
    }
    return rest;
  }

  /// The axes of the ellipsis have the first labels. A part has the last `ellipsis_axes` of them.
  template <class LabelOfLetter>
  Labels labels_of(const Part& part, int64_t ellipsis_axes, const LabelOfLetter& label_of) const {
    Labels labels;
    for (size_t at = part.first; at < part.last; ++at) {
      if (is_letter(text_[at])) labels.push_back(label_of(at));
      for (; text_[at] == '.' && ellipsis_axes > 0; --ellipsis_axes) {
        labels.push_back(ellipsis_rank_ - ellipsis_axes);
      }
    }
    return labels;
  }

  int64_t input_label(size_t at) {
    const size_t letter = place_of_letter(text_[at]);
    int64_t& label = label_of_letter_[letter];
    if (label >= 0) {
      repeated_ |= set_of(label);
    } else if (labels_ < kMostLabels) {
      label = labels_++;
    } else {
      fail<ShapeError>(in_quotes(text_), " has more than ", kMostLabels,
                       " labels, counting the axes of '...'; merge some of those");
    }
    return label;
  }

  void read_input(size_t operand) {
    const Shape& shape = operands_[operand].shape();
    const Labels& labels = equation_.inputs.emplace_back(labels_of(
        parts_[operand], axes_in_ellipsis(operand), [&](size_t at) { return input_label(at); }));
    for (int64_t axis = 0; axis < shape.ndim(); ++axis) {
      const int64_t label = labels[axis];
      if (shape[axis] != shape[std::ranges::find(labels, label) - labels.begin()]) {
        fail<ShapeError>("operand ", operand, " has shape ", shape, ", but ",
                         shown(parts_[operand]), " takes a diagonal; the axes of ", name_of(label),
                         " need one size");
      }
      int64_t& size = equation_.size(label);
      if (size == 1) size = shape[axis];
      if (shape[axis] != 1 && shape[axis] != size) refuse_size(label, operand, shape[axis]);
    }
  }

  std::string name_of(int64_t label) const {
    if (label < ellipsis_rank_) return join("axis ", label - ellipsis_rank_, " of '...'");
    const auto letter = std::ranges::find(label_of_letter_, label) - label_of_letter_.begin();
    return in_quotes(kLetters.substr(static_cast<size_t>(letter), 1));
  }

  [[noreturn]] void refuse_size(int64_t label, size_t operand, int64_t size) const {
    const auto has_set_size = [&](size_t other) {
      const Labels& labels = equation_.inputs[other];
      const int64_t axis = std::ranges::find(labels, label) - labels.begin();
      return axis < labels.ndim() && operands_[other].size(axis) != 1;
    };
    size_t earlier = 0;
    while (!has_set_size(earlier)) ++earlier;
    fail<ShapeError>(name_of(label), " has size ", equation_.size(label), " in operand ", earlier,
                     ", of shape ", operands_[earlier].shape(), ", but ", size, " in operand ",
                     operand, ", of shape ", operands_[operand].shape(),
                     "; the sizes must be equal, or 1");
  }

  void read_output(const Part& part) {
    LabelSet seen = 0;
    equation_.output = labels_of(part, ellipsis_rank_, [&](size_t at) {
      const std::string_view letter = text_.substr(at, 1);
      const int64_t label = label_of_letter_[place_of_letter(letter[0])];
      if (label < 0) refuse(at, letter, "is in no operand; the output can only keep their labels");
      if ((seen & set_of(label)) != 0) refuse(at, letter, "repeats in the output; name it once");
      seen |= set_of(label);
      return label;
    });
    if (ellipsis_rank_ > 0 && !part.has_ellipsis) {
      fail<ShapeError>("'...' stands for ", ellipsis_rank_, " axes in ", in_quotes(text_),
                       ", but the output lacks it; add it there, or give those axes letters");
    }
  }

  void infer_output() {
    for (int64_t label = 0; label < ellipsis_rank_; ++label) equation_.output.push_back(label);
    for (const int64_t label : label_of_letter_) {
      if (label >= 0 && (repeated_ & set_of(label)) == 0) equation_.output.push_back(label);
    }
  }

  std::string_view text_;
  const std::vector<Tensor>& operands_;
  std::vector<Part> parts_;
  bool has_arrow_ = false;
  int64_t ellipsis_rank_ = 0;
  int64_t labels_ = 0;
  /// -1 for a letter that is not in use.
  std::array<int64_t, kLetters.size()> label_of_letter_;
  LabelSet repeated_ = 0;
  Equation equation_;
};

}  // namespace

Equation parse_subscripts(std::string_view text, const std::vector<Tensor>& operands) {
  return Parser(text, operands).parse();
}

}  // namespace tapegrad::contraction
