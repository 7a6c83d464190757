#include <stdio.h>

#include "pawl.h"

int main(void)
{
    printf("pawl %s\n", pawl_version());
    return 0;
}
