//! What holds on every backend. Each function is a test, given a project that is configured for one.

pub mod code;
pub mod files;
pub mod lifecycle;
pub mod limits;
pub mod science;

/// Makes the tests for a `fn() -> Project`: all of them, or the groups that are named.
///
/// `science` needs matplotlib and openpyxl in the sandbox, `memory` a limit that holds, and `confined` a container.
macro_rules! conformance {
    ($project:expr) => {
        $crate::sandbox::conformance!($project; basic science memory confined);
    };
    ($project:expr; $($group:ident)+) => {
        $($crate::sandbox::conformance!(@$group $project);)+
    };
    (@basic $project:expr) => {
        $crate::sandbox::conformance!(@tests $project, code:
            python_behaves_like_a_notebook
            notebook_habits_work
            any_bytes_are_output
            long_output_is_cut_and_filed
            stdin_is_empty
            code_cannot_break_the_next_call
            a_dead_python_is_restarted_and_said_to_be
            workers_can_use_what_cells_define
            workspace_modules_shadow_nothing_and_are_reloaded
            an_edit_reaches_the_modules_that_import_it
            files_left_open_are_delivered
            only_configured_variables_get_in
        );
        $crate::sandbox::conformance!(@tests $project, files:
            the_workspace_arrives_whole
            outputs_are_mirrored_after_each_call
            each_change_among_many_outputs_is_found
            odd_outputs_do_no_harm
            other_changes_are_saved_with_the_run
            a_folder_in_the_place_of_its_twin_is_saved
            large_files_travel_intact
        );
        $crate::sandbox::conformance!(@tests $project, limits:
            a_timeout_kills_what_the_command_started
            a_timeout_says_whether_variables_survived
        );
        $crate::sandbox::conformance!(@tests $project, lifecycle:
            background_processes_outlive_their_call
            dropping_a_call_interrupts_it
            files_can_be_read_and_added
            the_verifier_runs_alone_and_unseen
            tunnels_carry_allowed_traffic
        );
    };
    (@science $project:expr) => {
        $crate::sandbox::conformance!(@tests $project, science:
            each_figure_is_saved_once
            no_figure_takes_the_place_of_another
            documents_come_out_the_same_again
            archives_keep_dates_from_before_the_run
        );
    };
    (@memory $project:expr) => {
        $crate::sandbox::conformance!(@tests $project, limits: running_out_of_memory_is_explained);
    };
    (@confined $project:expr) => {
        $crate::sandbox::conformance!(@tests $project, limits: code_has_no_privileges_and_a_home);
    };
    (@tests $project:expr, $module:ident: $($test:ident)+) => {
        $(
            #[test]
            fn $test() {
                $crate::sandbox::conformance::$module::$test(($project)());
            }
        )+
    };
}

pub(crate) use conformance;
