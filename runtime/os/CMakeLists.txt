td_module(USES runtime/base LIBRARIES Threads::Threads ${CMAKE_DL_LIBS})
