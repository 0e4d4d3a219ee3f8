/*
 * For LD_PRELOAD. Names the loaded objects as musl does: the executable has a name, and the vDSO
 * has none. It also lists them backwards, so that nothing can rely on the executable being first.
 */
#include <dlfcn.h>
#include <link.h>
#include <string.h>

#define MOST 256

typedef int (*Callback) (struct dl_phdr_info *, size_t, void *);

typedef struct
{
	int			count;
	struct dl_phdr_info objects[MOST];
} List;

static int
collect(struct dl_phdr_info *info, size_t size, void *data)
{
	List	   *list = data;
	struct dl_phdr_info *object = &list->objects[list->count++];

	*object = *info;
	if (list->count == 1)
		object->dlpi_name = "/proc/self/exe";
	else if (strstr(info->dlpi_name, "linux-vdso"))
		object->dlpi_name = "";
	return list->count == MOST;
}

int
dl_iterate_phdr(Callback callback, void *data)
{
	int			(*iterate) (Callback, void *) = dlsym(RTLD_NEXT, "dl_iterate_phdr");
	List		list = {0};
	int			result = 0;

	iterate(collect, &list);
	while (result == 0 && list.count > 0)
		result = callback(&list.objects[--list.count], sizeof(struct dl_phdr_info), data);
	return result;
}
