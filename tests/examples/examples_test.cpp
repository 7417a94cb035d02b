// Runs the examples as a user would, on tiny data that is made here.

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <tapegrad/io.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "tests/support/array.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"

namespace test {
namespace {

using std::string;
using std::to_string;

struct Outcome {
  int status;
  string out;
  string errors;

  double number_after(const string& words) const {
    const size_t at = out.find(words);
    EXPECT_TRUE(status == 0 && at != string::npos) << words << " is not in:\n" << out << errors;
    return at == string::npos ? NAN : std::atof(out.c_str() + at + words.size());
  }
};

/// The program failed with this status, and its message holds each of `parts`.
testing::AssertionResult fails(const Outcome& outcome, std::initializer_list<string> parts,
                               int status = 1) {
  const auto said = [&](const string& part) { return outcome.errors.find(part) != string::npos; };
  if (outcome.status == status && std::all_of(parts.begin(), parts.end(), said)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "status " << outcome.status << ": " << outcome.errors;
}

string replaced(string text, const string& from, const string& to) {
  for (size_t at = text.find(from); at != string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

/// The same text as Windows and old Macs save it.
std::vector<string> saved_otherwise(const string& text) {
  return {replaced(text, "\n", "\r\n"), replaced(text, "\n", "\r"), "\xEF\xBB\xBF" + text};
}

/// And as people type it.
std::vector<string> typed_otherwise(const string& text) {
  std::vector<string> forms = saved_otherwise(text);
  forms.push_back("\n" + replaced(text, "\n", " \n\t\n"));
  forms.push_back(replaced(text, "\t", "   "));
  forms.push_back(text.substr(0, text.size() - 1));
  return forms;
}

class Example : public testing::Test {
 protected:
  /// Runs in the test's own folder.
  Outcome run(const string& command, const string& launcher = "") const {
    const string line = "cd '" + folder_ / "" + "' && " + launcher +
                        " " EMULATOR " '" EXAMPLES "'/" + command + " </dev/null >stdout 2>stderr";
    const int status = std::system(line.c_str());
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read("stdout"), read("stderr")};
  }
  string read(const string& name) const { return read_file(folder_ / name); }

  /// Runs with --csv, which must get a row for each step and end lower than it began.
  Outcome train(const string& command, int steps) const {
    Outcome outcome = run(command + " --csv loss.csv");
    EXPECT_EQ(outcome.status, 0) << outcome.errors;
    const string curve = read("loss.csv");
    const string last = "\n" + to_string(steps - 1) + ",";
    EXPECT_TRUE(curve.starts_with("step,loss\n0,"));
    EXPECT_EQ(std::count(curve.begin(), curve.end(), '\n'), steps + 1);
    EXPECT_LT(std::stod(curve.substr(curve.rfind(last) + last.size())),
              std::stod(curve.substr(curve.find("0,") + 2)));
    return outcome;
  }

  TemporaryFolder folder_;
  Random random_{1};
};

class EveryExample : public Example {};

TEST_F(EveryExample, HasHelpAndRefusesBadFlags) {
  for (const string name :
       {"char_gpt", "fashion_mnist", "gcn", "gradcheck_table", "pinn", "rnn_buffer", "word2vec"}) {
    const Outcome help = run(name + " --help");
    EXPECT_TRUE(help.status == 0 && help.out.starts_with("usage: " + name)) << help.out;
    EXPECT_NE(help.out.find("--seed N"), string::npos);
    EXPECT_TRUE(fails(run(name + " --sead 1"), {"unknown flag --sead", "--help"}, 2));
  }
  EXPECT_TRUE(fails(run("pinn --steps 1.5"), {"--steps is '1.5'"}, 2));
  EXPECT_TRUE(fails(run("pinn --lr 1e-999"), {"--lr is '1e-999'"}, 2));
  EXPECT_TRUE(fails(run("pinn --lr 1e999"), {"--lr is '1e999'"}, 2));
  EXPECT_TRUE(fails(run("pinn --lr"), {"--lr needs a value"}, 2));
  EXPECT_TRUE(fails(run("fashion_mnist --model=rnn"), {"mlp|cnn"}, 2));
  EXPECT_TRUE(fails(run("gcn"), {"DIR is missing"}, 2));
  EXPECT_TRUE(fails(run("pinn --csv nowhere/loss.csv"), {"nowhere/loss.csv", "No such file"}));
  EXPECT_TRUE(fails(run("pinn --lr 1e300"), {"lower --lr"}));
}

class SmallExamples : public Example {};

TEST_F(SmallExamples, GradcheckTableListsTheIndexingOps) {
  const Outcome outcome = run("gradcheck_table");
  EXPECT_EQ(outcome.status, 0) << outcome.out;
  for (const char* op : {"gather", "index_select", "scatter_nd_add", "put_along_axis", "setitem"}) {
    EXPECT_NE(outcome.out.find(op), string::npos);
  }
  EXPECT_TRUE(outcome.out.ends_with("all gradients match finite differences\n"));
}

TEST_F(SmallExamples, PinnFindsTheSolution) {
  const Outcome outcome = train("pinn --steps 600 --points 32 --iterations 300", 600);
  const double after_adam = outcome.number_after("Adam, largest error against sin(pi x):");
  EXPECT_LT(after_adam, 0.02);
  EXPECT_LT(outcome.number_after("L-BFGS, largest error against sin(pi x):"), after_adam / 10);
}

TEST_F(SmallExamples, NewtonConvergesQuadratically) {
  const Outcome outcome = run("newton --points 63");
  const auto change = [&](int step) {
    return outcome.number_after("step " + to_string(step) + ": changed by");
  };
  for (const int step : {2, 3, 4}) EXPECT_LT(change(step + 1), 2 * change(step) * change(step));
  EXPECT_LT(change(5), 1e-7);
  // The published value for Bratu's problem at 6, which the grid misses by its spacing squared.
  EXPECT_NEAR(outcome.number_after("largest value is"), 0.79711, 2e-4);
  EXPECT_TRUE(fails(run("newton --points 15 --lambda 8"), {"keep --lambda below 6.8"}));
}

TEST_F(SmallExamples, RnnBufferLearnsToRemember) {
  EXPECT_GT(train("rnn_buffer --steps 150 --length 12 --delay 3", 150).number_after("accuracy"),
            95);
}

TEST_F(SmallExamples, TheSeedDecidesTheResult) {
  const string first = run("pinn --steps 3 --iterations 3 --seed 1").out;
  EXPECT_EQ(run("pinn --steps 3 --iterations 3 --seed=1").out, first);
  EXPECT_NE(run("pinn --steps 3 --iterations 3 --seed 2").out, first);
}

class FashionMnist : public Example {
 protected:
  static constexpr const char* kCommand = "fashion_mnist --data . --batch-size 15 ";
  static constexpr const char* kImages = "train-images-idx3-ubyte";
  static constexpr const char* kLabels = "train-labels-idx1-ubyte";

  static string idx(const std::vector<char>& sizes, const string& bytes) {
    string header = {0, 0, 8, static_cast<char>(sizes.size())};
    for (const char size : sizes) header += {0, 0, 0, size};
    return header + bytes;
  }

  /// Noise, with two bright rows whose place is the class.
  void write_part(const string& part, char count) {
    string images;
    string labels;
    for (int i = 0; i < count; ++i) {
      labels += static_cast<char>(i % 10);
      for (int pixel = 0; pixel < 28 * 28; ++pixel) {
        images += static_cast<char>(pixel / 56 == i % 10 ? 255 : random_.between(0, 60));
      }
    }
    folder_.write(part + "-images-idx3-ubyte", idx({count, 28, 28}, images));
    folder_.write(part + "-labels-idx1-ubyte", idx({count}, labels));
  }

  void SetUp() override {
    write_part("train", 60);
    write_part("t10k", 20);
  }
};

TEST_F(FashionMnist, BothNetsLearn) {
  for (const string model : {"mlp", "cnn"}) {
    const Outcome outcome = train(kCommand + ("--epochs 6 --model " + model), 24);
    EXPECT_TRUE(outcome.out.ends_with("\ntest accuracy 100.00%\n")) << outcome.out;
    EXPECT_EQ(outcome.number_after("t-shirt"), 2);
  }
}

TEST_F(FashionMnist, ResumesToTheSameBits) {
  const string command = kCommand + string("--epochs 2 --checkpoint ");
  ASSERT_EQ(run(command + "unbroken").status, 0);
  ASSERT_EQ(run(command + "resumed --stop-after 1").status, 0);
  EXPECT_FALSE(read("resumed") == read("unbroken"));
  ASSERT_EQ(run(command + "resumed").status, 0);
  EXPECT_TRUE(read("resumed") == read("unbroken"));
}

TEST_F(FashionMnist, ABadFileIsNamedWithItsFault) {
  const auto with = [&](const string& name, const string& bytes) {
    const string good = read(name);
    folder_.write(name, bytes);
    Outcome outcome = run(kCommand);
    folder_.write(name, good);
    return outcome;
  };
  EXPECT_TRUE(fails(run("fashion_mnist --data nowhere"), {"cannot find 'nowhere/train-images"}));
  EXPECT_TRUE(fails(with(kImages, read(kImages).substr(0, 999)), {kImages, "cut off"}));
  EXPECT_TRUE(fails(with(kImages, "<html>Not found</html>"), {kImages, "not an IDX file"}));
  EXPECT_TRUE(fails(with(kImages, read(kLabels)), {kImages, "28 by 28"}));
  EXPECT_TRUE(fails(with(kLabels, read("t10k-labels-idx1-ubyte")), {kLabels, "60 images"}));
  EXPECT_TRUE(fails(with(kLabels, idx({60}, string(60, 10))), {kLabels, "label 10"}));
}

TEST_F(FashionMnist, TwoRanksTrainAsOneProcessDoes) {
#ifndef LAUNCH
  GTEST_SKIP() << "needs TAPEGRAD_WITH_MPI";
#else
  const string command = kCommand + string("--epochs 2 --checkpoint ");
  const Outcome alone = run(command + "alone");
  const Outcome ranks = run(command + "ranks", LAUNCH " 2");
  EXPECT_EQ(ranks.number_after("test accuracy"), alone.number_after("test accuracy"));
  EXPECT_EQ(ranks.out.find("test accuracy"), ranks.out.rfind("test accuracy"));
  EXPECT_NE(ranks.out.find(" s an epoch\n"), string::npos);
  const double gradient_bytes = 4 * (785 * 256 + 257 * 128 + 129 * 10);
  EXPECT_NEAR(ranks.number_after("2 ranks, each sending"), gradient_bytes, 1000);
  EXPECT_TRUE(is_close(tg::load_safetensors(folder_ / "ranks").at("model.5.bias"),
                       tg::load_safetensors(folder_ / "alone").at("model.5.bias"), 1e-5));
#endif
}

class Gcn : public Example {
 protected:
  static constexpr const char* kCommand = "gcn . --epochs 60 --train 6 --validation 3 --test 15";

  /// The last 15 papers have a word that tells nothing, so only citations give their class.
  void SetUp() override {
    for (int paper = 0; paper < 30; ++paper) {
      content_ += "p" + to_string(paper);
      const int word = paper < 15 ? paper % 3 : 3;
      for (int column = 0; column < 4; ++column) content_ += column == word ? "\t1" : "\t0";
      content_ += "\tclass_" + to_string(paper % 3) + "\n";
      if (paper < 15) cites_ += "p" + to_string(paper) + "\tp" + to_string(paper + 15) + "\n";
    }
  }

  Outcome run_on(const string& content, const string& cites) const {
    folder_.write("tiny.content", content);
    folder_.write("tiny.cites", cites);
    return run(kCommand + string(" --csv loss.csv"));
  }

  string content_;
  string cites_;
};

TEST_F(Gcn, LearnsFromCitationsHoweverTheFilesWereSaved) {
  run_on(content_, cites_);
  const Outcome plain = train(kCommand, 60);
  const string curve = read("loss.csv");
  EXPECT_TRUE(plain.out.starts_with("30 papers, 4 words, 3 classes\n"));
  EXPECT_TRUE(plain.out.ends_with("\ntest accuracy 100.00%\n")) << plain.out;
  for (size_t i = 0; i < typed_otherwise(cites_).size(); ++i) {
    EXPECT_EQ(run_on(typed_otherwise(content_)[i], typed_otherwise(cites_)[i]).out, plain.out) << i;
    EXPECT_EQ(read("loss.csv"), curve) << i;
  }
  const string quoted = replaced(replaced(content_, "class_", "\"class "), "\n", "\"\n");
  EXPECT_EQ(run_on(quoted, replaced(cites_, "p0", "\"p0\"")).out, plain.out);
}

TEST_F(Gcn, AttentionLearnsFromCitationsAndStopsEarly) {
  run_on(content_, cites_);
  const Outcome outcome =
      run("gcn . --model gat --patience 20 --train 6 --validation 3 --test 15 --csv loss.csv");
  EXPECT_TRUE(outcome.out.ends_with("\ntest accuracy 100.00%\n")) << outcome.out;
  const string before_step = "lowest validation loss at step ";
  const int best =
      std::stoi(outcome.out.substr(outcome.out.find(before_step) + before_step.size()));
  // The header, the steps up to the best, and 20 more.
  EXPECT_EQ(std::ranges::count(read("loss.csv"), '\n'), 1 + (best + 1) + 20);
}

TEST_F(Gcn, ABadLineIsNamedByItsNumber) {
  const auto with_paper = [&](const string& line) { return run_on(content_ + line, cites_); };
  const auto with_citation = [&](const string& line) { return run_on(content_, cites_ + line); };
  EXPECT_TRUE(fails(run(kCommand), {"0 files named *.content"}));
  EXPECT_TRUE(fails(run("gcn nowhere"), {"'nowhere'", "No such file"}));
  EXPECT_TRUE(fails(with_paper("\r\nq 1 0 0 x c"), {"tiny.content', line 32", "'x'"}));
  EXPECT_TRUE(fails(with_paper("q 1 0"), {"tiny.content', line 31", "3 fields"}));
  EXPECT_TRUE(fails(with_paper("p4 1 0 0 0 c"), {"line 31", "'p4' is a repeat"}));
  EXPECT_TRUE(fails(with_paper("q 1 0 0 0 caf\xE9"), {"line 31", "UTF-8"}));
  EXPECT_TRUE(fails(with_paper("q 1 0 0 0 \"c"), {"line 31", "quote"}));
  EXPECT_TRUE(
      fails(run_on("p\t1\t0\t\n", cites_), {"line 1", "class after the last tab is empty"}));
  EXPECT_TRUE(fails(with_citation("p1 q"), {"tiny.cites', line 16", "'q'"}));
  EXPECT_TRUE(fails(with_citation("p1"), {"tiny.cites', line 16", "two ids"}));
  EXPECT_TRUE(fails(run_on(content_, "\n"), {"tiny.cites' holds no citations"}));
  EXPECT_TRUE(fails(run_on("", cites_), {"tiny.content' holds 0 papers"}));
}

class CharGpt : public Example {
 protected:
  static constexpr const char* kCommand =
      "char_gpt text --context 8 --width 16 --heads 2 --layers 1 --batch-size 8 --lr 0.02 "
      "--sample 12 --temperature 0.1 ";

  void SetUp() override {
    for (int line = 0; line < 40; ++line) text_ += "naïve → 🙂 ok\n";
    folder_.write("text", text_);
  }

  string text_;
};

TEST_F(CharGpt, LearnsToContinueAText) {
  const Outcome outcome = train(kCommand + string("--steps 100 --prompt 'naï'"), 100);
  EXPECT_TRUE(outcome.out.starts_with("\nnaïve → 🙂 ok\nna\n")) << outcome.out;
  EXPECT_LT(outcome.number_after("last tenth:"), 0.3);
}

TEST_F(CharGpt, ResumesToTheSameBits) {
  const string command = kCommand + string("--steps 20 ");
  const Outcome unbroken = run(command + "--checkpoint a --csv a.csv");
  ASSERT_EQ(run(command + "--checkpoint b --csv b.csv --stop-after 7").status, 0);
  EXPECT_FALSE(read("b") == read("a"));
  EXPECT_EQ(run(command + "--checkpoint b --csv b.csv").out, unbroken.out);
  EXPECT_TRUE(read("b") == read("a"));
  EXPECT_EQ(read("b.csv"), read("a.csv"));
  EXPECT_EQ(run(command + "--checkpoint b").out, unbroken.out);
  EXPECT_TRUE(fails(run(command + "--checkpoint b --heads 4"), {"'b'", "--heads 2, not 4"}));
  EXPECT_TRUE(fails(run(command + "--checkpoint text"), {"text", "safetensors"}));
  EXPECT_EQ(read("text"), text_);
}

TEST_F(CharGpt, ReadsATextHoweverItWasSaved) {
  const string command = kCommand + string("--steps 3");
  const Outcome plain = run(command);
  ASSERT_EQ(plain.status, 0);
  for (const string& form : saved_otherwise(text_)) {
    folder_.write("text", form);
    EXPECT_EQ(run(command).out, plain.out);
  }
}

TEST_F(CharGpt, ABadTextIsNamedWithItsFault) {
  EXPECT_TRUE(fails(run(kCommand + string("--prompt Z")), {"--prompt has 'Z'"}));
  EXPECT_TRUE(fails(run("char_gpt nothing"), {"'nothing'", "No such file"}));
  EXPECT_TRUE(fails(run("char_gpt ."), {"'.'", "directory"}));
  for (const string& end : {string("\xF0\x9F"), string("\xED\xA0\x80"), string(1, '\0')}) {
    folder_.write("text", text_ + end);
    EXPECT_TRUE(fails(run(kCommand), {"'text', line 41", "UTF-8"}));
  }
  folder_.write("text", "short");
  EXPECT_TRUE(fails(run(kCommand), {"'text' has only 5 characters"}));
}

TEST_F(CharGpt, ReadsTheDocsByDefault) {
  const string command = replaced(kCommand, " text ", " ") + "--steps 1 --prompt tensor";
  EXPECT_TRUE(run(command).out.starts_with("\ntensor"));
}

class Word2vec : public Example {};

TEST_F(Word2vec, FindsTheWordsOfATopicHoweverTheFileWasSaved) {
  // A line has words of one topic, which is their first letter.
  string text;
  for (int line = 0; line < 400; ++line) {
    for (int word = 0; word < 30; ++word) {
      text += {static_cast<char>('a' + line % 8), static_cast<char>(random_.between('a', 'j'))};
      text += word < 29 ? "\t" : ".\n";
    }
  }
  folder_.write("text", text);
  const string command = "word2vec text --batch-size 64 --width 16 --window 2 --words Aa,cd ";
  string topics = train(command + "--steps 400", 400).out;
  for (size_t at = 0; at < topics.find("final"); at = topics.find_first_of(" \n", at) + 1) {
    topics[at + 1] = '_';
  }
  EXPECT_TRUE(topics.starts_with("a_: a_ a_ a_ a_ a_ a_\nc_: c_ c_ c_ c_ c_ c_\n")) << topics;

  const string plain = run(command + "--steps 5").out;
  for (const string& form : typed_otherwise(text)) {
    folder_.write("text", form);
    EXPECT_EQ(run(command + "--steps 5").out, plain);
  }
  EXPECT_TRUE(fails(run("word2vec text --words zebra"), {"'zebra'"}));
  folder_.write("text", "");
  EXPECT_TRUE(fails(run("word2vec text"), {"'text' has too few words"}));
}

}  // namespace
}  // namespace test
