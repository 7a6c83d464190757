/* transformers' clean_up_tokenization_spaces, which nanoT5's decoded text has been through. */
#pragma once

/* Removes, in place, the space before . ? ! , and English contractions. */
void tidy_spaces(char *text);
