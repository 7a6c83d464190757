/* Which split a file belongs to by its path. The keywords are those of the `datasets` library, but a keyword counts
 * only where the files around it are laid out as splits: "Turing test.txt" and test_parser.py are training data. */
#pragma once

#include "base/common.h"

typedef enum { ROLE_UNNAMED, ROLE_TRAINING, ROLE_VALIDATION, ROLE_EVALUATION, ROLE_TESTING } SplitRole;

/* How likely it is that a keyword in a name is meant as a split, from most to least. */
typedef enum { GENRE_TABLE, GENRE_TEXT, GENRE_PROSE, GENRE_CODE } Genre;

typedef struct {
    const char *path; /* below the folder that was searched */
    Genre genre;
    SplitRole role; /* the result */
} SplitName;

/* `names` must be sorted by path, by bytes. */
void assign_split_roles(SplitName *names, int64_t count);

/* For a file that is known to be held out. Its own name decides, or else the nearest folder named for a split. */
bool is_named_for_testing(const char *path);

bool is_split_keyword(const char *word);
