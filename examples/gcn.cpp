// Kipf and Welling's graph convolutional net, on a citation graph in the LINQS text layout.

#include <tapegrad/tapegrad.h>

#include <cmath>
#include <cstdio>
#include <map>
#include <set>

#include "support/flags.h"
#include "support/text.h"
#include "support/training.h"

namespace tg = tapegrad;
namespace nn = tapegrad::nn;
using example::in_quotes;

namespace {

/// A matrix as the list of its entries that are not zero.
struct Sparse {
  int64_t height;
  tg::Tensor rows;
  tg::Tensor columns;
  tg::Tensor values;

  /// The matrix product, by a gather and a scatter.
  tg::Tensor times(const tg::Tensor& dense) const {
    const tg::Tensor terms = tg::gather(dense, columns) * tg::unsqueeze(values, 1);
    return tg::scatter_nd_add(tg::zeros({height, dense.size(1)}), tg::unsqueeze(rows, 1), terms);
  }
};

struct Entries {
  std::vector<int64_t> rows;
  std::vector<int64_t> columns;
  std::vector<float> values;

  void add(size_t row, size_t column, double value) {
    rows.push_back(static_cast<int64_t>(row));
    columns.push_back(static_cast<int64_t>(column));
    values.push_back(static_cast<float>(value));
  }
  Sparse matrix(int64_t height) const {
    return {height, tg::from_vector(rows), tg::from_vector(columns), tg::from_vector(values)};
  }
};

struct Papers {
  std::map<std::string, size_t, std::less<>> row_of_id;
  std::map<std::string, int64_t> classes;
  std::vector<int64_t> labels;
  size_t words = 0;
  /// Each paper's magnitudes sum to one.
  Entries features;
};

/// Each line holds an id, a number for each word, and a class.
Papers read_papers(const std::string& path) {
  Papers papers;
  example::Table table(path);
  for (example::Row row; table.next(row);) {
    if (row.fields.size() < 3)
      table.fail(row, "it needs an id, features and a class, between tabs");
    if (papers.labels.empty()) papers.words = row.fields.size() - 2;
    if (row.fields.size() != papers.words + 2) {
      table.fail(row, "it has " + std::to_string(row.fields.size()) + " fields, and the first " +
                          std::to_string(papers.words + 2));
    }
    const size_t paper = papers.labels.size();
    if (!papers.row_of_id.emplace(row.fields.front(), paper).second) {
      table.fail(row, in_quotes(row.fields.front()) + " is a repeat");
    }
    if (row.text.ends_with('\t') && example::parse_number(row.fields.back())) {
      table.fail(row, "the class after the last tab is empty; add it, or remove that tab");
    }

    std::vector<double> counts;
    double total = 0;
    for (size_t word = 1; word <= papers.words; ++word) {
      const std::optional<double> count = example::parse_number(row.fields[word]);
      if (!count) table.fail(row, in_quotes(row.fields[word]) + " is not a number");
      total += std::abs(counts.emplace_back(*count));
    }
    for (size_t word = 0; word < papers.words; ++word) {
      if (counts[word] != 0) papers.features.add(paper, word, counts[word] / total);
    }
    const auto next_class = static_cast<int64_t>(papers.classes.size());
    papers.labels.push_back(papers.classes.emplace(row.fields.back(), next_class).first->second);
  }
  return papers;
}

/// Each line holds two ids. Returns D^-1/2 (A + I) D^-1/2 of the undirected graph.
Entries read_citations(const std::string& path, const Papers& papers) {
  std::vector<std::set<size_t>> neighbours(papers.labels.size());
  for (size_t paper = 0; paper < neighbours.size(); ++paper) neighbours[paper].insert(paper);
  example::Table table(path);
  example::Row row;
  if (!table.next(row)) throw tg::FileError("'" + path + "' holds no citations");
  const auto paper_at = [&](size_t field) {
    const auto found = papers.row_of_id.find(row.fields[field]);
    if (found != papers.row_of_id.end()) return found->second;
    table.fail(row, "no paper has the id " + in_quotes(row.fields[field]));
  };
  do {
    if (row.fields.size() != 2) table.fail(row, "it needs two ids with a tab between");
    neighbours[paper_at(0)].insert(paper_at(1));
    neighbours[paper_at(1)].insert(paper_at(0));
  } while (table.next(row));

  Entries adjacency;
  for (size_t a = 0; a < neighbours.size(); ++a) {
    for (const size_t b : neighbours[a]) {
      adjacency.add(a, b, 1 / std::sqrt(neighbours[a].size() * neighbours[b].size()));
    }
  }
  return adjacency;
}

tg::Tensor glorot(const tg::Shape& shape) { return nn::init::xavier_uniform_(tg::empty(shape)); }

struct Gcn : nn::Module {
  tg::Tensor& first;
  tg::Tensor& second;

  Gcn(size_t words, int64_t hidden, size_t classes)
      : first(register_parameter("first", glorot({words, hidden}))),
        second(register_parameter("second", glorot({hidden, classes}))) {}

  tg::Tensor forward(Sparse features, const Sparse& adjacency) {
    features.values = nn::dropout(features.values, 0.5, is_training());
    const tg::Tensor hidden = tg::relu(adjacency.times(features.times(first)));
    return adjacency.times(tg::matmul(nn::dropout(hidden, 0.5, is_training()), second));
  }
};

void train(example::Flags& flags) {
  const auto folder = flags.argument("DIR", true, "a folder with a .content and a .cites file");
  const int64_t epochs = flags.integer("--epochs", 200, "steps on the whole graph");
  const int64_t hidden = flags.integer("--hidden", 16, "hidden units");
  const double lr = flags.number("--lr", 0.01, "the learning rate");
  const int64_t trained = flags.integer("--train", 140, "trains on this many first papers");
  const int64_t validated = flags.integer("--validation", 500, "validates on this many next ones");
  const int64_t tested = flags.integer("--test", 1000, "tests on this many last ones");
  const auto csv = flags.text("--csv", "FILE", "", "writes the loss of each step");
  flags.seed();
  flags.done();

  const std::string content = example::only_file_in(folder, ".content");
  const Papers papers = read_papers(content);
  const auto count = static_cast<int64_t>(papers.labels.size());
  if (count < trained + validated + tested) {
    throw tg::FileError("'" + content + "' holds " + std::to_string(count) +
                        " papers, fewer than --train, --validation and --test add up to");
  }
  const Sparse features = papers.features.matrix(count);
  const Sparse adjacency =
      read_citations(example::only_file_in(folder, ".cites"), papers).matrix(count);
  const tg::Tensor labels = tg::from_vector(papers.labels);
  std::printf("%zu papers, %zu words, %zu classes\n", papers.labels.size(), papers.words,
              papers.classes.size());

  Gcn model(papers.words, hidden, papers.classes.size());
  tg::optim::Adam optimizer(model.first, {.lr = lr, .weight_decay = 5e-4});
  optimizer.add_param_group(model.second, {.lr = lr});

  example::LossCurve curve(csv);
  nn::ProgressBar bar(epochs, {.label = "training", .log_lines = 4});
  for (int64_t step = 0; step < epochs; ++step) {
    const tg::Slice known(0, trained);
    const tg::Tensor loss =
        tg::cross_entropy(model.forward(features, adjacency)[known], labels[known]);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    curve.add(step, loss.item<double>());
    bar.advance("loss " + example::fixed(loss.item<double>(), 4));
  }

  const tg::NoGradGuard no_grad;
  model.eval();
  const tg::Tensor right = tg::argmax(model.forward(features, adjacency), 1) == labels;
  const auto percent = [&](tg::Slice part) { return 100 * tg::mean(right[part]).item<double>(); };
  std::printf("validation accuracy %.2f%%\n", percent({trained, trained + validated}));
  std::printf("test accuracy %.2f%%\n", percent({count - tested, count}));
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, "Classifies the papers of a citation graph, such as Cora.",
                      train);
}
