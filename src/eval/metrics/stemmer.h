/* Porter's stemmer (1980), with the departures of NLTK's default mode, which published ROUGE scores depend on. */
#pragma once

/* Shortens `word`, in lower-case ASCII, to its stem. */
void stem_word(char *word);
