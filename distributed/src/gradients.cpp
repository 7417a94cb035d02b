#include "distributed/src/gradients.h"

#include <tapegrad/autograd.h>
#include <tapegrad/creation.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <numeric>

#include "distributed/src/collectives.h"

namespace tapegrad::detail {
namespace {

// A rank's gradient of a parameter is one of these, or else a number of rows.
constexpr int64_t kMissing = -1;
constexpr int64_t kDense = -2;

/// A parameter whose gradient travels as rows.
struct Table {
  Tensor parameter;
  RowGrad own;
  Counts rows_by_rank;
};

int64_t row_length(const Tensor& table) { return table.numel() / table.size(0); }

/// As rows, each rank receives every row and its index. A dense reduction moves twice the table.
bool is_cheaper_as_rows(const Tensor& table, const Counts& rows_by_rank) {
  const int64_t row_bytes = row_length(table) * element_size(table.dtype());
  const int64_t rows = std::reduce(rows_by_rank.begin(), rows_by_rank.end());
  return rows * (row_bytes + element_size(DType::Int64)) < 2 * table.size(0) * row_bytes;
}

void average_dense(Channel& channel, const std::vector<Tensor>& parameters) {
  std::vector<Tensor> gradients;
  gradients.reserve(parameters.size());
  for (const Tensor& x : parameters) gradients.push_back(x.has_grad() ? x.grad() : zeros_like(x));
  const Tensor packed = pack(gradients);
  reduce_packed(channel, packed, Reduce::Mean);
  gradients = unpack(packed, parameters);
  for (size_t i = 0; i < parameters.size(); ++i) parameters[i].set_grad(gradients[i]);
}

/// For each table, one field of all ranks' RowGrads, flat and in rank order.
std::vector<Tensor> gather_field(Channel& channel, const std::vector<Table>& tables,
                                 Tensor RowGrad::*field) {
  const auto length = [&](const Table& table, int64_t rank) {
    return table.rows_by_rank[rank] * (field == &RowGrad::rows ? 1 : row_length(table.parameter));
  };
  std::vector<Tensor> own;
  Counts lengths(channel.size());
  for (const Table& table : tables) {
    own.push_back(table.own.*field);
    for (int64_t rank = 0; rank < channel.size(); ++rank) lengths[rank] += length(table, rank);
  }
  const Tensor all = gather_packed(channel, pack(own), lengths);

  std::vector<std::vector<Tensor>> pieces(tables.size());
  int64_t start = 0;
  for (int64_t rank = 0; rank < channel.size(); ++rank) {
    for (size_t i = 0; i < tables.size(); start += length(tables[i++], rank)) {
      pieces[i].push_back(all[Slice(start, start + length(tables[i], rank))]);
    }
  }
  std::vector<Tensor> joined(tables.size());
  std::ranges::transform(pieces, joined.begin(), pack);
  return joined;
}

void average_rows(Channel& channel, const std::vector<Table>& tables) {
  const std::vector<Tensor> rows = gather_field(channel, tables, &RowGrad::rows);
  const std::vector<Tensor> values = gather_field(channel, tables, &RowGrad::values);
  for (size_t i = 0; i < tables.size(); ++i) {
    Shape shape = tables[i].parameter.shape();
    shape[0] = rows[i].numel();
    set_row_grad(tables[i].parameter, {rows[i], reshape(values[i], shape) / channel.size()});
  }
}

}  // namespace

void average_gradients(Channel& channel, const std::vector<Tensor>& parameters) {
  std::vector<std::optional<RowGrad>> own_rows;
  std::vector<int64_t> own_forms;
  for (const Tensor& x : parameters) {
    const std::optional<RowGrad>& rows = own_rows.emplace_back(row_grad(x));
    own_forms.push_back(rows ? rows->rows.numel() : (x.has_grad() ? kDense : kMissing));
  }
  const std::vector<int64_t> all_forms = channel.all_gather_numbers(own_forms);

  std::vector<Tensor> dense;
  std::vector<Table> tables;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Tensor& x = parameters[i];
    Counts forms;
    for (size_t at = i; at < all_forms.size(); at += parameters.size()) {
      forms.push_back(all_forms[at]);
    }
    if (std::ranges::count(forms, kMissing) == channel.size()) continue;
    std::ranges::replace(forms, kMissing, 0);
    if (std::ranges::count(forms, kDense) > 0 || !is_cheaper_as_rows(x, forms)) {
      dense.push_back(x);
    } else {
      const RowGrad none{empty({0}, DType::Int64), empty({0}, x.dtype())};
      tables.push_back({x, own_rows[i].value_or(none), forms});
    }
  }
  if (!dense.empty()) average_dense(channel, dense);
  if (!tables.empty()) average_rows(channel, tables);
}

}  // namespace tapegrad::detail
