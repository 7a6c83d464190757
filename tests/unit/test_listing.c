/* Which files a folder or glob stands for, and in which split. Archives are in tests/python/test_listing.py. */
#include <unistd.h>

#include "base/machine.h"
#include "base/words.h"
#include "data/sources/listing/listing.h"
#include "data/sources/listing/split_names.h"
#include "support/test.h"

typedef struct {
    const char *files; /* separated by commas; "a?.txt*30" makes 30, with different letters for the ? */
    const char *name;  /* the folder is "d" */
    const char *expected;
} Case;

static const char *contents_for(const char *name)
{
    static const char *const by_ending[][2] = {
        {"package.json", "{\n \"name\": \"x\"\n}\n"},
        {"labels.json", "{\n \"yes\": 1\n}\n"},
        {"metadata.csv", "id,year\n1,1900\n"},
        {"content.jsonl", "{\"content\": \"some\"}\n"},
        {".json", "{\"text\": \"some\"}\n"},
        {".jsonl", "{\"text\": \"some\"}\n"},
        {".csv", "text,label\nsome,1\n"},
        {"tabs.txt", "source\ttarget\na\tb\n"},
        {".tab", "source\ttarget\na\tb\n"},
    };
    for (size_t i = 0; i < COUNT_OF(by_ending); i++)
        if (ends_with(name, by_ending[i][0]))
            return by_ending[i][1];
    return "some words\n";
}

static void make_files(const char *list)
{
    static int folders;
    AUTO_FREE char *copy = string_copy(list), *folder = string_format("case%d", folders++);
    for (char *rest = copy, *name; (name = strsep(&rest, ","));) {
        char *star = strchr(name, '*'), *mark = strchr(name, '?');
        int64_t count = star ? strtoll(star + 1, NULL, 10) : 1;
        if (star)
            *star = '\0';
        for (int i = 0; i < count; i++) {
            AUTO_FREE char *path = mark ? string_format("%s/d/%.*sq%c%c%s", folder, (int)(mark - name), name,
                                                        'a' + i / 26, 'a' + i % 26, mark + 1)
                                        : string_format("%s/d/%s", folder, name);
            if (strstr(name, "binary"))
                scratch_file(path, "\1\0\2\0\0\0\3", 7);
            else
                scratch_text(path, contents_for(name));
        }
    }
    assert_int_equal(chdir(scratch_path("%s", folder)), 0);
}

/* "train files|validation files|test files|left out", with a count in the place of more than five names. */
static char *describe(const Listing *listing)
{
    Buffer text = {0};
    for (int kind = 0; kind <= NAME_KINDS; kind++) {
        const DataFiles *files = kind < NAME_KINDS ? &listing->files[kind] : &listing->left_out;
        buffer_printf(&text, "%s", kind ? "|" : "");
        if (files->count > 5)
            buffer_printf(&text, "%" PRId64, files->count);
        for (int64_t i = 0; i < files->count && files->count <= 5; i++) {
            const DataFile *file = &files->items[i];
            buffer_printf(&text, "%s%s", i ? "," : "", strstr(file->path, "d/") + 2);
            if (file->target_path)
                buffer_printf(&text, ">%s", strstr(file->target_path, "d/") + 2);
        }
    }
    return text.items;
}

/* An expected text that starts with "!" is part of a refusal. */
static void check(const Case *cases, size_t count, bool pairs)
{
    int wrong = 0;
    for (const Case *next = cases; next < cases + count; next++) {
        make_files(next->files);
        Transcript transcript = transcript_new();
        AUTO_HUB_SETS context = {.pairs = pairs, .reporter = &transcript.reporter};
        AUTO_LISTING listing = {0};
        Error err;
        bool found = listing_find(next->name, &context, &listing, &err);
        AUTO_FREE char *actual = found ? describe(&listing) : string_copy(err.message);
        bool right = found ? equal(actual, next->expected) && (listing.left_out.count > 0) == (*transcript.text != 0)
                           : *next->expected == '!' && strstr(actual, next->expected + 1) && err.kind == ERROR_INPUT;
        if (!right)
            print_error("%s of %s\n    gave %s\n    and not %s\n", next->name, next->files, actual, next->expected);
        wrong += !right;
    }
    assert_int_equal(wrong, 0);
}

static void a_glob_means_all_that_it_matches(void **state)
{
    (void)state;
    static const Case cases[] = {
        {"a.txt,b.xml,c.py,wiki_00", "d/*", "a.txt,b.xml,c.py,wiki_00|||"},
        {"a.py,x/b.py,x/test_b.py,tests/c.py,x/c.txt", "d/**/*.py", "a.py,tests/c.py,x/b.py,x/test_b.py|||"},
        {"README.md,a.md,CHANGELOG.md", "d/*.md", "CHANGELOG.md,README.md,a.md|||"},
        {"README,README.md,a.md", "d/README*", "README,README.md|||"},
        {"a.txt,README.md,a.png,a.svg,binary.dat,.hidden", "d/*", "a.txt|||README.md,a.png,a.svg,binary.dat"},
        {"a.json,dataset_info.json", "d/*.json", "a.json|||dataset_info.json"},
        {"a.py,b.js,x/package.json,x/c.yaml", "d/**", "a.py,b.js,x/c.yaml|||x/package.json"},
        {"a.py,b.md,c.txt", "d/*.{py,md,rst}", "a.py,b.md|||"},
        {"[1]/a.txt", "d/[1]/*.txt", "[1]/a.txt|||"},
        {"a.txt", "d/{a,b}.txt", "!no file matches d/b.txt"},
        {"a.png", "d/*", "!only 1 .png"},
    };
    check(cases, COUNT_OF(cases), false);
}

static void a_folder_is_a_data_set_or_a_tree_of_text(void **state)
{
    (void)state;
    static const Case cases[] = {
        {"a.txt,b.md,c.rst,e.py,README.md,LICENSE", "d", "a.txt,b.md,c.rst,e.py|||"},
        {"AA/wiki_00,part-00000,_SUCCESS,sci.med/5811,corpus.001", "d",
         "AA/wiki_00,corpus.001,part-00000,sci.med/5811|||"},
        {"train.jsonl,load.py,README.md,notes.md,notes.txt", "d", "train.jsonl|||load.py,notes.md,notes.txt"},
        {"data.jsonl,prepare.sh,Makefile,labels.json", "d", "data.jsonl|||Makefile,labels.json,prepare.sh"},
        {"content.jsonl,a.py,b.py,c.py", "d", "content.jsonl|||a.py,b.py,c.py"},
        {"index.js,license.js,package.json,x/package.json", "d", "index.js,license.js|||package.json,x/package.json"},
        {"?.py*592,package.json,x/package.json", "d", "592|||package.json,x/package.json"},
        {"?.md*40,extra.jsonl", "d", "41|||"},
        {"a.txt,b.txt,metadata.csv", "d", "a.txt,b.txt|||metadata.csv"},
        {"README.md,a.md,part/README.md", "d", "a.md,part/README.md|||"},
        {"?.json*30,run.py", "d", "30|||run.py"},
        {"citation.csv,notice/a.txt", "d", "citation.csv,notice/a.txt|||"},
        {"Notice.txt,README of a madman.txt,citation.txt,NOTICE,README.txt", "d",
         "Notice.txt,README of a madman.txt,citation.txt|||"},
        {"a.txt,license.txt,LICENSE-MIT,README_zh.md,SHA256SUMS", "d", "a.txt|||LICENSE-MIT,README_zh.md,license.txt"},
        {"?.md*8,img/?.png*40,?.yaml*9", "d", "8|||49"},
        {"corpus.txt,binary.bin,model.safetensors", "d", "corpus.txt|||binary.bin,model.safetensors"},
        {"corpus.txt,binary.model,spiece.vocab,binary?.bin*3", "d",
         "corpus.txt|||binary.model,binaryqaa.bin,binaryqab.bin,binaryqac.bin,spiece.vocab"},
        {"a.txt,binary?.dat*20", "d", "!most of d would be left out"},
        {"train.csv,?.jpg*200,?.xml*50", "d", "train.csv|||250"},
        {"a.txt,run/.pawl-run,run/b.txt,model/tokenizer_config.json", "d", "a.txt|||"},
        {"?.xml*592,a.txt,b.txt", "d", "!592 .xml (of no known format); to read every text file, write d/**"},
        {"?.xml*592,a.txt,b.txt", "d/**", "594|||"},
        {"?.pdf*20,a.txt,b.md", "d", "!without the rest, write d/**/*.{txt,md}"},
        {"?.pdf*20,a.txt,b.md", "d/**/*.{txt,md}", "a.txt,b.md|||"},
        {"?.jpg*200,labels.txt", "d", "!most of d would be left out"},
        {"a.docx", "d", "!only 1 .docx"},
    };
    check(cases, COUNT_OF(cases), false);
}

static void names_are_splits_where_the_layout_says_so(void **state)
{
    (void)state;
    static const Case cases[] = {
        {"training.txt,eval.txt,testing.txt", "d", "training.txt|eval.txt|testing.txt|"},
        {"train.csv,dev.csv,evaluation.csv", "d", "train.csv|dev.csv|evaluation.csv|"},
        {"corpus.txt,valid.txt,latest.txt,Test_2.txt", "d", "corpus.txt,latest.txt|valid.txt|Test_2.txt|"},
        {"corpus.txt,corpus_test.txt,my_val.txt", "d", "corpus.txt|my_val.txt|corpus_test.txt|"},
        {"reviews.csv,other_test.csv,blood_test_results.csv", "d",
         "blood_test_results.csv,reviews.csv||other_test.csv|"},
        {"blood_test.csv,mri.csv,xray.csv", "d", "blood_test.csv,mri.csv,xray.csv|||"},
        {"mri.csv,mri_test.csv,my_val.csv,xray.csv", "d", "mri.csv,xray.csv|my_val.csv|mri_test.csv|"},
        {"dev/a.txt,hr/a.txt,ops/a.txt", "d", "dev/a.txt,hr/a.txt,ops/a.txt|||"},
        {"dev/a.txt,extra/a.txt,raw/a.txt,train/a.txt", "d", "extra/a.txt,raw/a.txt,train/a.txt|dev/a.txt||"},
        {"a.txt,b.txt,dev/a.txt", "d", "a.txt,b.txt|dev/a.txt||"},
        {"train.csv,dev_matched.csv,Test Set.csv", "d", "train.csv|dev_matched.csv|Test Set.csv|"},
        {"wiki.train.tokens,wiki.valid.tokens", "d", "wiki.train.tokens|wiki.valid.tokens||"},
        {"c4-train.00-of-02.json,c4-validation.0-of-1.json", "d/*",
         "c4-train.00-of-02.json|c4-validation.0-of-1.json||"},
        {"news-train/1,news-test/2", "d", "news-train/1||news-test/2|"},
        {"train/test.txt,testing/a.txt", "d", "train/test.txt||testing/a.txt|"},
        {"training/a.txt,training/valid.txt", "d", "training/a.txt|training/valid.txt||"},
        {"train/a.py,test/b.py", "d", "train/a.py||test/b.py|"},
        {"train.md,test.md", "d", "train.md||test.md|"},
        {"Cat.txt,Turing test.txt,Turing_test.txt,Dev Patel.txt", "d",
         "Cat.txt,Dev Patel.txt,Turing test.txt,Turing_test.txt|||"},
        {"train.txt,eval.txt,Turing test.txt", "d", "Turing test.txt,train.txt|eval.txt||"},
        {"?.txt*500,Turing_test.txt,turing_test.txt,Train.txt,Test.txt,evaluation.txt,bullet_train.txt", "d", "506|||"},
        {"?.txt*500,valid.txt", "d", "500|valid.txt||"},
        {"?.py*3,train.py,eval.py,test_foo.py,test/a.py,test/case.txt,tests/b.py", "d", "9|||"},
        {"train/a.c,eval/b.c,models/c.c", "d", "eval/b.c,models/c.c,train/a.c|||"},
        {"index.md,training.md,evaluation.md,dev/setup.md", "d", "dev/setup.md,evaluation.md,index.md,training.md|||"},
        {"?.py*30,requirements-dev.txt,dev-notes.txt,fixtures/valid.txt,fixtures/broken.zip", "d",
         "33|||fixtures/broken.zip"},
        {"?.py*3,corpus.txt,test.txt", "d", "corpus.txt,qaa.py,qab.py,qac.py||test.txt|"},
        {"train_test_split.csv", "d", "train_test_split.csv|||"},
        {"train.csv,train_test.csv", "d", "train.csv||train_test.csv|"},
        {"test.txt", "d/test.txt", "test.txt|||"},
    };
    check(cases, COUNT_OF(cases), false);
}

static void parallel_files_are_paired(void **state)
{
    (void)state;
    static const Case cases[] = {
        {"train.src,train.tgt,README.md", "d", "train.src>train.tgt|||"},
        {"train.src,train.tgt", "d/train.src", "train.src>train.tgt|||"},
        {"train.src,train.tgt", "d/train.*", "train.src>train.tgt|||"},
        {"train.src,train.tgt", "d/train.{tgt,src}", "train.tgt>train.src|||"},
        {"a.src,a.tgt,b.src,b.tgt", "d/{a,b}.src", "a.src>a.tgt,b.src>b.tgt|||"},
        {"train.source,train.target,val.source,val.target,test.source", "d",
         "train.source>train.target|val.source>val.target||test.source"},
        {"src-train.txt,tgt-train.txt,src-val.txt,tgt-val.txt", "d",
         "src-train.txt>tgt-train.txt|src-val.txt>tgt-val.txt||"},
        {"train.src,train.tgt", "d/train.tgt", "!name only the source file"},
        {"a.src,a.tgt,b.src", "d", "!d/b.src is one of two parallel files"},
        {"train.en,train.de", "d", "!write d/**/*.{de,en} for de to en, or d/**/*.{en,de}"},
        {"train.en,train.de", "d/train.en", "!write d/train.{en,de} for en to de"},
        {"train.en,train.cs", "d/train.*", "!write d/train.{en,cs} for en to cs"},
        {"europarl.de-en.en,europarl.de-en.de", "d", "!nothing says which is the source"},
        {"europarl.de-en.en,europarl.de-en.de", "d/*.{en,de}", "europarl.de-en.en>europarl.de-en.de|||"},
        {"train.en,train.cs,dev.en,dev.cs", "d/**/*.{cs,en}", "train.cs>train.en|dev.cs>dev.en||"},
        {"train.en,train.de,dev.en,dev.de", "d/{train,dev}.{en,de}", "train.en>train.de|dev.en>dev.de||"},
        {"a.en2de.en,a.en2de.de", "d", "a.en2de.en>a.en2de.de|||"},
        {"questions.txt,answers.txt", "d/{questions,answers}.txt", "questions.txt>answers.txt|||"},
        {"a.en,a.de,b.de", "d/*.{en,de}", "!d/b.de is one of two parallel files"},
        {"a.tabs.txt,b.tabs.txt", "d/{a,b}.tabs.txt", "a.tabs.txt,b.tabs.txt|||"},
    };
    check(cases, COUNT_OF(cases), true);
    static const Case as_text[] = {
        {"train.en,train.de", "d/train.{en,de}", "train.de,train.en|||"},
        {"train.src,train.tgt", "d", "!add task=ft"},
    };
    check(as_text, COUNT_OF(as_text), false);
}

static void pairs_are_not_looked_for_in_scripts_or_notes(void **state)
{
    (void)state;
    static const Case cases[] = {
        {"train.jsonl,load.py,notes.txt,notes.md,labels.json,README.md", "d",
         "train.jsonl|||labels.json,load.py,notes.md,notes.txt"},
        {"a.csv,more.tabs.txt,?.py*9", "d/*", "a.csv,more.tabs.txt|||9"},
        {"a.json,b.json", "d", "a.json,b.json|||"},
        {"train.csv,test.csv,sample_submission.csv", "d", "train.csv||test.csv|"},
        {"a.tab", "d", "!write d/**"},
        {"a.tab", "d/**", "a.tab|||"},
    };
    check(cases, COUNT_OF(cases), true);
}

static void an_unfiltered_listing_has_every_file(void **state)
{
    (void)state;
    make_files("a.png,b.zip,README.md,test.txt,train.src,train.tgt");
    AUTO_HUB_SETS context = {.pairs = true, .unfiltered = true};
    AUTO_LISTING listing = {0};
    Error err;
    assert_ok(listing_find("d", &context, &listing, &err), err);
    AUTO_FREE char *actual = describe(&listing);
    assert_string_equal(actual, "6|||");
}

/* Comparing each name with every other would take minutes. */
static void many_names_are_judged_quickly(void **state)
{
    (void)state;
    enum { COUNT = 100000 };
    AUTO_STRINGS paths = {0};
    AUTO_FREE SplitName *names = NEW_ARRAY(SplitName, COUNT);
    for (int i = 0; i < COUNT; i++) {
        int n = i / 2;
        ARRAY_PUSH(&paths, string_format("q%c%c%c%c_%s.txt", 'a' + n / 17576, 'a' + n / 676 % 26, 'a' + n / 26 % 26,
                                         'a' + n % 26, i % 2 ? "train" : "test"));
        names[i] = (SplitName){.path = paths.items[i], .genre = GENRE_TEXT};
    }
    double start = machine_seconds();
    assign_split_roles(names, COUNT);
    assert_true(machine_seconds() - start < 20);
    for (int i = 0; i < COUNT; i++)
        assert_int_equal(names[i].role, i % 2 ? ROLE_TRAINING : ROLE_TESTING);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_glob_means_all_that_it_matches),
        cmocka_unit_test(a_folder_is_a_data_set_or_a_tree_of_text),
        cmocka_unit_test(names_are_splits_where_the_layout_says_so),
        cmocka_unit_test(parallel_files_are_paired),
        cmocka_unit_test(pairs_are_not_looked_for_in_scripts_or_notes),
        cmocka_unit_test(an_unfiltered_listing_has_every_file),
        cmocka_unit_test(many_names_are_judged_quickly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
